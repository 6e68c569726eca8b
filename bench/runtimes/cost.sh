#!/bin/bash
# Usage: bench/runtimes/cost.sh [BUILD-DIR]
#
# What the frames of Python, Java and JavaScript cost: an exact `run` beside memray, whose largest
# lines it must have too, and a sampled capture of each runtime. Prints Markdown tables. Needs root,
# micromamba and a quiet machine. ROUNDS sets the rounds.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/../harness.sh"

rounds=${ROUNDS:-7}
jobs=$bench/runtimes
conda=$build/runtimes/memray
[[ -d $conda ]] || micromamba create -qy -p "$conda" --override-channels -c conda-forge python=3.11 memray >&2
python=$conda/bin/python
as_user=(setpriv --bounding-set=-all)

# seconds FILE COMMAND...: adds the time that the job takes under that command.
seconds() {
  local began=$EPOCHREALTIME
  "${@:2}" "$jobs/job.py" <<<20000 >/dev/null 2>&1
  awk "BEGIN { print $EPOCHREALTIME - $began }" >>"$1"
}

added() { paste "$1" untraced | awk '{ print $1 - $2 }'; }
cell() { spread | awk -v unit="${1:-}" '{ printf "%.2f ± %.2f%s", $1, $2, unit }'; }

for ((round = 0; round < rounds; ++round)); do
  seconds untraced "$python"
  seconds memray "$python" -m memray run -f --native --trace-python-allocators -o job.bin
  seconds run "${as_user[@]}" alloctrace run -o job.alloctrace -- "$python"
done
added memray >memray.added
added run >run.added
echo "| untraced | memray | \`run\` | \`run\`'s added time over memray's |"
echo '|---|---|---|---|'
echo "| $(cell ' s' <untraced) | $(cell ' s' <memray) | $(cell ' s' <run) |" \
  "$(quotients run.added memray.added | cell) |"

echo
echo '| Line of job.py | Bytes at the peak, by memray | By alloctrace | Difference |'
echo '|---|---|---|---|'
alloctrace report job.alloctrace --view peak --format folded >job.folded
"$python" "$jobs/compare_lines.py" job.bin job.folded || status=$?

is_capturing() { [[ $(<capture.log) == Capturing* ]]; }

# Two copies share a core and work at once, so that the machine's speed is the same for both. Each
# is captured in every other round. The figure is the ratio of their CPU times.
sampled() {
  local copy round pids=() inputs=() outputs=() times=() fd tracer
  for copy in 0 1; do
    rm -f "in$copy" "out$copy" && mkfifo "in$copy" "out$copy"
    "${launcher[@]}" taskset -c 0 "$@" <"in$copy" >"out$copy" &
    pids+=($!)
    exec {fd}>"in$copy" && inputs+=("$fd")
    exec {fd}<"out$copy" && outputs+=("$fd")
    read -r -u "$fd"
  done
  for ((round = -2; round < 2 * rounds; ++round)); do
    : >capture.log
    "${launcher[@]}" alloctrace capture --no-daemon --pid "${pids[round & 1]}" --sample-bytes 512K \
      -o capture.alloctrace >/dev/null 2>capture.log &
    tracer=$!
    await "$tracer" capture.log is_capturing
    for copy in 0 1; do echo 15000 >&"${inputs[copy]}"; done
    for copy in 0 1; do read -r -u "${outputs[copy]}" "times[$copy]"; done
    stop "$tracer"
    ((round < 0)) || echo "${times[round & 1]} ${times[~round & 1]}"
  done | awk 'NR % 2 { first = $1 / $2; next } { print sqrt(first * $1 / $2) }' |
    median_and_error | awk '{ printf "%.3f ± %.3f", $1, $2 }'
  kill "${pids[@]}"
}

javac -d . "$jobs/Job.java"
echo

# row NAME COMMAND...
row() {
  launcher=("${as_user[@]}")
  printf '| %s | %s ' "$1" "$(sampled "${@:2}")"
  launcher=()
  echo "| $(sampled "${@:2}") |"
}

echo '| A sampled capture of | CPU time over the untraced | The same as root |'
echo '|---|---|---|'
row python3 /usr/bin/python3 "$jobs/job.py"
row java java -XX:-UsePerfData -cp . Job
row node node "$jobs/job.js"
((${status:-0} == 0))
