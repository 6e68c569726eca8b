#!/bin/bash
# Usage: bench/report.sh [BUILD-DIR [RECORDING]]
#
# Records one program that allocates from 100,000 distinct stacks with alloctrace and with
# heaptrack, and times each tool's text report. Each figure is the best of 7 rounds, taken in turn.
# Fails when alloctrace is slower. Needs root. The recording is kept as RECORDING, if that is given.
set -euo pipefail
export LC_ALL=C
unset DEBUGINFOD_URLS

alloctrace=$(realpath "${1:-$(dirname "$0")/../build}/bin/alloctrace")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
recording=$(realpath "${2:-$work/stacks.alloctrace}")
cd "$work"

# Five levels of ten functions. Each decimal digit of a number picks the function of one level.
{
  echo '#include <stdlib.h>'
  echo 'void *volatile kept;'
  echo 'static void level5(int n, int rest) { kept = malloc(16 + n % 997 + rest); }'
  for level in 4 3 2 1 0; do
    for digit in $(seq 0 9); do
      echo "static void step${level}_$digit(int n, int rest) { level$((level + 1))(n, rest / 10); }"
    done
    echo "static void level$level(int n, int rest) {"
    echo "  static void (*const steps[])(int, int) = {$(seq -s , -f "step${level}_%g" 0 9)};"
    echo '  steps[rest % 10](n, rest); }'
  done
  echo 'int main(void) { for (int n = 0; n < 100000; n++) level0(n, n); }'
} >stacks.c
gcc -O0 -g stacks.c -o stacks

"$alloctrace" run -o "$recording" -- ./stacks >run.log 2>&1 || { cat run.log >&2; exit 1; }
heaptrack -o peer ./stacks >run.log 2>&1 || { cat run.log >&2; exit 1; }
peer=$(echo peer.*)

# A quick report of less than the whole program would prove nothing.
ours=$("$alloctrace" report "$recording" --format folded | grep -c ';level5 ')
heaptrack_print -f "$peer" -F folded >/dev/null
theirs=$(grep -c 'level5' folded)
if ((ours != 100000 || theirs != 100000)); then
  echo "expected 100000 stacks; alloctrace has $ours and heaptrack $theirs" >&2
  exit 1
fi

# measure TOOL COMMAND...: appends "WALL-SECONDS CPU-SECONDS PEAK-KIB" to TOOL.rounds.
measure() {
  local TIMEFORMAT='%3R %3U %3S'
  { time /usr/bin/time -f %M -o peak "${@:2}" >"$1.out"; } 2>seconds
  awk -v peak="$(cat peak)" '{ print $1, $2 + $3, peak }' seconds >>"$1.rounds"
}

best() { cut -d ' ' -f "$2" "$1.rounds" | sort -n | head -n 1; }

for _ in $(seq 7); do
  measure alloctrace "$alloctrace" report "$recording"
  measure heaptrack_print heaptrack_print -f "$peer"
done

printf '%-16s %7s %7s %9s\n' tool 'wall s' 'CPU s' 'peak MiB'
for tool in alloctrace heaptrack_print; do
  printf '%-16s %7.3f %7.3f %9d\n' $tool "$(best $tool 1)" "$(best $tool 2)" $(($(best $tool 3) / 1024))
done

failed=0
# check WHAT COLUMN
check() {
  awk -v what="$1" -v a="$(best alloctrace "$2")" -v b="$(best heaptrack_print "$2")" 'BEGIN {
    missed = a > b
    printf "%-32s %5.2f  (at most 1)%s\n", what, a / b, missed ? "  FAILED" : ""
    exit missed
  }' || failed=1
}

echo
check 'wall time over heaptrack_print' 1
check 'CPU time over heaptrack_print' 2
exit $failed
