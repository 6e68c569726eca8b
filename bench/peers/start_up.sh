#!/bin/bash
# Usage: bench/peers/start_up.sh [BUILD-DIR]
#
# How long `capture` of a running python3 takes to begin and to write its file, beside bpftrace's
# start-up. Needs root and a quiet machine. ROUNDS sets the rounds.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=bench/peers/jobs.sh
source "$bench/peers/jobs.sh"

now() { echo "${EPOCHREALTIME/./}"; }

# A new one each time, which allocates a thousand times a second.
start_target() {
  LD_LIBRARY_PATH=$work/private /usr/bin/python3 -m timeit -n 1000000 -s 'import time' \
    'bytearray(1000); time.sleep(0.001)' &
  target=$!
  nap 0.5 # the last tracer's probes have gone by then
}

# The kernel maps this page into a process when it first sees one of its calls return.
was_hit() { [[ $(<"/proc/$target/maps") == *'[uprobes]'* ]]; }
is_capturing() { [[ $(<capture.log) == Capturing* ]] && was_hit; }

# time_until FILE SINCE COMMAND...: appends the milliseconds.
time_until() {
  until "${@:3}"; do
    kill -0 "$tracer"
    nap 0.002
  done
  echo "$((($(now) - $2) / 1000))" >>"$1"
}

for _ in $(seq "${ROUNDS:-7}"); do
  start_target
  began=$(now)
  start_bpftrace
  time_until bpftrace "$began" was_hit
  stop_bpftrace
  stop "$target"

  start_target
  rm -f out.alloctrace
  : >capture.log
  began=$(now)
  alloctrace capture --no-daemon --heap-source probes --pid "$target" -o out.alloctrace >/dev/null 2>capture.log &
  tracer=$!
  time_until begin "$began" is_capturing
  nap 0.5
  began=$(now)
  kill -TERM "$tracer"
  time_until write "$began" test -s out.alloctrace
  wait "$tracer"
  stop "$target"
done

row() {
  echo "$(spread <"$2") $(quotients "$2" bpftrace | spread)" |
    awk -v title="$1" '{ printf "| %s | %.0f ± %.0f ms | %.2f ± %.2f |\n", title, $1, $2, $3, $4 }'
}
printf '%s\n' '| | Time | Over bpftrace |' '|---|---|---|'
row 'bpftrace, from the command to the first event' bpftrace
row "\`capture\`, from the command to the first event" begin
row "\`capture\`, from its end to a written file" write
