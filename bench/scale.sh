#!/bin/bash
# Usage: bench/scale.sh [BUILD-DIR]
#
# What the default agent uses itself, with its workers and BPF maps, as processes multiply. Needs
# root, a quiet machine, jq and under three minutes. The daemon is scoped to this script.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/harness.sh"

gcc -O2 "$bench/agent_loads.c" -o loads

# A `sleep` would live long enough to get probes, whose coming and going would be measured.
mkfifo silence
pause() { read -r -t "$1" <>silence || true; }

# Runs a load under a new agent until `probed` processes have probes, and for `settle` seconds more.
# The `seconds` after those are measured.
bench_load() {
  local probed=$1 settle=$2 seconds=$3 load before
  shift 3
  start_agent $$ ''
  ./loads "$@" &
  load=$!
  until (($(status .agent.probed_processes) >= probed)); do sleep 1; done
  pause "$settle"
  before=$(status .agent.cpu_ns)
  pause "$seconds"
  status ".agent | [.watched_processes, .probed_processes, .cpu_ns, .memory_bytes, .bpf_bytes,
    .probe_hit_ns] | @tsv" | awk -v load="$*" -v before="$before" -v seconds="$seconds" '{
      printf "%-12s %8d %8d %9.2f%% %9.1f %9.1f %8d\n", load, $1, $2,
        ($3 - before) / seconds / 1e7, $4 / 2^20, $5 / 2^20, $6 }'
  stop "$daemon"
  stop "$load"
}

printf '%-12s %8s %8s %10s %9s %9s %8s\n' load watched probed 'of a core' 'own MiB' 'BPF MiB' 'ns/hit'
# The rules are applied to a young process a second time, before it is 35 seconds old.
bench_load 500 30 20 crowd 500
bench_load 200 25 20 crowd 5000
bench_load 0 5 10 churn 100
bench_load 0 5 10 churn 200
