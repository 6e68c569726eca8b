#!/bin/bash
# Usage: bench/attach/cost.sh [BUILD-DIR]
#
# What `capture` costs a process that is already running, beside heaptrack, and for how long it
# stops that process. Prints Markdown tables. Needs root and a quiet machine. ROUNDS sets the rounds.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=bench/peers/jobs.sh
source "$bench/peers/jobs.sh"

now() { echo "${EPOCHREALTIME/./}"; }
is_capturing() { [[ $(<capture.log) == Capturing* ]]; }

# start_capture PID FLAG...: as $tracer.
start_capture() {
  : >capture.log
  "${launcher[@]}" alloctrace capture --pid "$@" -o out.alloctrace >/dev/null 2>capture.log &
  tracer=$!
  until is_capturing; do kill -0 "$tracer" && nap 0.001; done
}

flags_of() {
  launcher=() flags=()
  case $1 in
    sampled | after) flags=(--sample-bytes 512K) ;;
    probes) flags=(--heap-source probes) ;;
    user) launcher=(setpriv --bounding-set=-all) ;;
  esac
}

# The loop waits on its input until the tracer is ready.
loop_trial() {
  rm -f work && mkfifo work
  malloc_loop 1 <>work >loop.log &
  local target=$!
  nap 0.1
  flags_of "$1"
  case $1 in
    sampled) start_capture "$target" "${flags[@]}" ;;
    after) start_capture "$target" "${flags[@]}" && stop "$tracer" ;;
    attached) alloctrace attach --pid "$target" >/dev/null 2>&1 ;;
  esac
  echo 30000000 >work
  wait
  cut -d ' ' -f 2 loop.log >>"loop.$1"
}

answers() { redis-cli -h 127.0.0.1 -p "$port" ping >/dev/null 2>&1; }

# Only the load is timed. heaptrack starts the server, since its --pid can deadlock it.
redis_trial() {
  local server=(redis-server --bind 127.0.0.1 --port "$port" --save '') requests=200000 began
  [[ $1 != heaptrack ]] || server=(heaptrack -o heaptrack.out "${server[@]}")
  [[ $1 != probes ]] || requests=20000
  "${server[@]}" >server.log 2>&1 &
  local target=$!
  await "$target" server.log answers
  flags_of "$1"
  [[ $1 == untraced || $1 == heaptrack ]] || start_capture "$target" "${flags[@]}"
  began=$(now)
  redis-benchmark -h 127.0.0.1 -p "$port" -t set,get,lpush,hset -r 100000 -P 32 -n "$requests" -q >/dev/null
  echo "$((($(now) - began) * 200000 / requests))" >>"redis.$1"
  redis-cli -h 127.0.0.1 -p "$port" info cpu |
    awk -F : '$1 ~ /^used_cpu_(sys|user)$/ { sum += $2 } END { print sum }' >>"redis-cpu.$1"
  redis-cli -h 127.0.0.1 -p "$port" shutdown nosave
  wait
  [[ $1 != exact ]] || alloctrace report out.alloctrace --format json |
    jq -r '.source.heap' | grep -qx exact
}

# The longest time for which a spinning thread, among 100, did not run; and the time to begin.
stop_trial() {
  flags_of "$1"
  "${launcher[@]}" stop_timer 100 >stop.log &
  local target=$! began
  nap 0.3
  began=$(now)
  start_capture "$target"
  echo "$((($(now) - began) / 1000))" >>"begin.$1"
  stop "$tracer"
  stop "$target"
  cat stop.log >>"stop.$1"
}

for round in $(seq "${ROUNDS:-7}"); do
  echo "round $round" >&2
  for mode in untraced sampled after attached; do loop_trial "$mode"; done
  for mode in untraced sampled exact heaptrack probes; do redis_trial "$mode"; done
  for mode in root user; do stop_trial "$mode"; done
done

row() { spread | awk -v title="$1" -v unit="$2" '{ printf "| %s | %.2f ± %.2f%s |\n", title, $1, $2, unit }'; }
added() { paste "loop.$1" loop.untraced | awk '{ print $1 - $2 }'; }
printf '%s\n' '| | Cost |' '|---|---|'
row 'a malloc and its free, untraced' ' ns' <loop.untraced
added sampled | row 'added by a sampled capture' ' ns'
added after | row 'added once that has ended' ' ns'
added attached | row "added by \`attach\`" ' ns'
for mode in sampled exact heaptrack probes; do
  quotients "redis.$mode" redis.untraced | row "redis under load: $mode" x
done
for mode in sampled exact heaptrack; do
  quotients "redis-cpu.$mode" redis-cpu.untraced | row "redis's own CPU time: $mode" x
done
for mode in root user; do
  row "from the command to the first event, as $mode" ' ms' <"begin.$mode"
  row "the longest stop of 100 threads, as $mode" ' ms' <"stop.$mode"
done
