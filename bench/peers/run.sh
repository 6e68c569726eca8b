#!/bin/bash
# Usage: bench/peers/run.sh [BUILD-DIR]
#
# `alloctrace run` beside heaptrack, each from its command to its written file, for ROUNDS rounds;
# prints Markdown tables. WORKLOADS narrows it. Needs root and a quiet machine.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=bench/peers/jobs.sh
source "$bench/peers/jobs.sh"

read -ra workloads <<<"${WORKLOADS:-true loop-1 loop-2 sqlite3 python3 compile redis}"
modes=(untraced heaptrack user root one-core-untraced one-core-heaptrack one-core-user)
pairs=${PAIRS:-2000000}
TIMEFORMAT='%3R %3U %3S'

prepare_whole_job() {
  case $1 in
    true) job=(/bin/true) && : >input ;;
    sqlite3) job=(sqlite3 :memory:) && sed "s/200000/${ROWS:-200000}/" "$bench/../scripts/example.sql" >input ;;
    *) prepare_job "$1" "$pairs" ;;
  esac
}

# Appends the seconds, and the CPU seconds of every process but redis's client.
trial() {
  local workload=$1 mode=$2 launcher=() client=
  [[ $mode != one-core-* ]] || launcher=(taskset --cpu-list 0)
  case ${mode#one-core-} in
    heaptrack) launcher+=(heaptrack -o heaptrack.out) ;;
    user) launcher+=(setpriv --bounding-set=-all alloctrace run -o out.alloctrace --) ;;
    root) launcher+=(alloctrace run -o out.alloctrace --) ;;
  esac
  prepare_whole_job "$workload"
  rm -f out.alloctrace
  if [[ $workload == redis ]]; then
    load_redis "$port" 100000 &
    client=$!
  fi
  (time "${launcher[@]}" "${job[@]}" <input >job.log 2>&1) 2>timing || { cat job.log >&2; exit 1; }
  [[ -z $client ]] || wait "$client"
  awk '{ print $1 }' timing >>"time.$workload.$mode"
  awk '{ print $2 + $3 }' timing >>"cpu.$workload.$mode"
  [[ ! -e out.alloctrace ]] || alloctrace report out.alloctrace --format json | jq .losses.events >>lost
}

added() { paste "$1.$2.$3" "$1.$2.$4" | awk '{ print $1 - $2 }'; }
in_seconds() { spread | awk '{ printf "%.2f ± %.2f s", $1, $2 }'; }
as_ratio() { spread | awk '{ printf "%.2f ± %.2f", $1, $2 }'; }

time_of() { in_seconds <"time.$1.$2"; }
over_untraced() { quotients "time.$1.$2" "time.$1.untraced" | as_ratio; }
# share WORKLOAD MODE time|cpu [PREFIX]: what the mode adds, over what heaptrack adds.
share() {
  quotients <(added "$3" "$1" "${4:-}$2" "${4:-}untraced") \
    <(added "$3" "$1" "${4:-}heaptrack" "${4:-}untraced") | as_ratio
}

# row TITLE FUNCTION ARGUMENT...
row() {
  printf '| %s ' "$1"
  for workload in "${workloads[@]}"; do printf '| %s ' "$("$2" "$workload" "${@:3}")"; done
  echo '|'
}

# The most that a job's own process had resident, in KiB.
peak_kib() {
  prepare_whole_job "$1"
  "${@:2}" /usr/bin/time --format %M --output peak "${job[@]}" <input >job.log 2>&1
  cat peak
}
added_memory() {
  [[ $1 != redis ]] || { printf -- - && return; }
  echo "$(peak_kib "$1" setpriv --bounding-set=-all alloctrace run --) $(peak_kib "$1")" |
    awk '{ printf "%.1f MiB", ($1 - $2) / 1024 }'
}

: >lost
for round in $(seq "${ROUNDS:-5}"); do
  for workload in "${workloads[@]}"; do
    echo "round $round: $workload" >&2
    for mode in "${modes[@]}"; do trial "$workload" "$mode"; done
  done
done

printf '| %s ' '' "${workloads[@]}"
printf '|\n|---'
printf '|---%.0s' "${workloads[@]}"
echo '|'
row untraced time_of untraced
row heaptrack time_of heaptrack
row "\`run\`" time_of user
row "\`run\` as root" time_of root
row "\`run\`'s added time over heaptrack's" share user time
row 'the same as root' share root time
row 'the same in CPU time' share user cpu
row 'the same on one core' share user time one-core-
row 'memory added to the job' added_memory
[[ ! -e time.sqlite3.user ]] || echo "sqlite3 over untraced: $(over_untraced sqlite3 user)"
awk '{ lost += $1 } END { printf "Events lost in %d recordings: %d\n", NR, lost; exit lost != 0 }' lost
