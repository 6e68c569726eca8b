#!/bin/bash
# Usage: bench/peers/sampler.sh [BUILD-DIR]
#
# The sampler's cost, which is smaller than the noise between two runs. So each job runs twice at
# once on one core, with and without it, and their CPU times are compared. The agent watches only
# the one with the sampler, but both pay for a host-wide system call hook, which bench/agent.sh
# measures. Needs root. ROUNDS sets the rounds.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=bench/peers/jobs.sh
source "$bench/peers/jobs.sh"

read -ra workloads <<<"${WORKLOADS:-loop-1 sqlite3 python3 compile redis}"
pairs=20000000
declare -A ports=([plain]=$port [sampled]=$((port + 1))) to from

# twin NAME WORKLOAD LIBRARY: a job_timer that talks through the FIFOs NAME.to and NAME.from.
twin() {
  mkdir -p "$1"
  cd "$1"
  port=${ports[$1]} prepare_job "$2" "$pairs"
  exec taskset -c 1 job_timer input job.log taskset -c 0 env "LD_PRELOAD=$3" "${job[@]}" \
    <"../$1.to" >"../$1.from"
}

has_sampler() { [[ $(alloctrace ps --format json) == *SOURCE_SAMPLER* ]]; }

duel() {
  local workload=$1 name in out outcome cpu_ns pids=()
  echo "$workload" >&"$orders"
  twin plain "$workload" '' &
  pids+=($!)
  for name in plain sampled; do
    exec {in}>"$name.to" {out}<"$name.from"
    to[$name]=$in from[$name]=$out
    read -r -u "$out"
  done
  await "$daemon" daemon.log has_sampler
  for name in plain sampled; do
    echo >&"${to[$name]}"
    [[ $workload == redis ]] || continue
    (taskset -pc 1 "$BASHPID" >/dev/null && load_redis "${ports[$name]}" 60000) &
    pids+=($!)
  done
  for name in plain sampled; do
    in=${to[$name]} out=${from[$name]}
    read -r -u "$out"
    read -r -u "$out" outcome _ _ cpu_ns
    exec {in}>&- {out}<&-
    ((outcome == 0)) || { cat "$name/job.log" >&2; exit 1; }
    echo "$cpu_ns" >>"$workload.$name"
  done
  wait "${pids[@]}"
}

mkfifo orders {plain,sampled}.{to,from}
while read -r workload; do (twin sampled "$workload" "$sampler"); done <orders &
nursery=$!
exec {orders}>orders
start_agent "$nursery" $'[agent]\nprobe_after = "0s"'

for _ in $(seq "${ROUNDS:-9}"); do
  for workload in "${workloads[@]}"; do duel "$workload"; done
done

require_no_detach
echo 'With the sampler and the agent, beside the same job without: median and its 95% interval'
printf '%s\n' '| Workload | CPU time |' '|---|---|'
for workload in "${workloads[@]}"; do
  if [[ $workload == loop-* ]]; then
    paste "$workload".{sampled,plain} | awk -v pairs="$pairs" '{ print ($1 - $2) / pairs }' |
      median_and_error | awk '{ printf "| %s | %+.1f ± %.1f ns for a pair |\n", name, $1, $2 }' \
      name="$workload"
  else
    quotients "$workload".{sampled,plain} | median_and_error |
      awk '{ printf "| %s | %.3f ± %.3f |\n", name, $1, $2 }' name="$workload"
  fi
done
