#!/bin/bash
# Usage: bench/peers/errors.sh [BUILD-DIR]
#
# `alloctrace run --errors` beside valgrind's memcheck on the sqlite job, for ROUNDS rounds; prints a
# Markdown table. Needs a quiet machine.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/../harness.sh"

TIMEFORMAT=%3R

# At its end, the job prints its own peak RSS and that of the command that started it.
run_job() (
  {
    cat "$bench/../scripts/example.sql"
    printf '%s\n' '.separator :' 'create table status(key, value);' \
      '.import /proc/self/status status' ".import /proc/$BASHPID/status status" \
      "select 'peak', cast(trim(value, char(9, 32)) as int) / 1024.0 from status where key = 'VmHWM';"
  } >input
  exec "$@" sqlite3 :memory: <input >job.log 2>report.log
)

# trial NAME COMMAND...
trial() {
  { time run_job "${@:2}"; } 2>>"$1.time"
  awk -F : '$1 == "peak" { print $2 }' job.log >peaks
  head -n 1 peaks >>"$1.job"
  tail -n 1 peaks >>"$1.tracer"
}

for _ in $(seq "${ROUNDS:-3}"); do
  trial untraced
  trial errors setpriv --bounding-set=-all alloctrace run --errors --error-exitcode 1 --
  trial memcheck valgrind --quiet --error-exitcode=1
done

cell() { spread | awk -v unit="${1:-}" '{ printf "%.2f ± %.2f%s", $1, $2, unit }'; }
mebibytes() { median <"$1" | awk '{ printf "%.1f MiB", $1 }'; }
echo "| | Time | Memcheck's time over it | The job's peak RSS | The tracer's |"
echo '|---|---|---|---|---|'
echo "| untraced | $(cell ' s' <untraced.time) | $(quotients memcheck.time untraced.time | cell) |" \
  "$(mebibytes untraced.job) | |"
echo "| \`run --errors\` | $(cell ' s' <errors.time) | $(quotients memcheck.time errors.time | cell) |" \
  "$(mebibytes errors.job) | $(mebibytes errors.tracer) |"
echo "| memcheck | $(cell ' s' <memcheck.time) | | $(mebibytes memcheck.job) | |"
