#!/bin/bash
# Usage: bench/scale.sh [BUILD-DIR]
#
# What the default agent uses itself, with its workers and BPF maps, as processes multiply. Needs
# root, a quiet machine, jq and under three minutes. The daemon is scoped to this script.
set -euo pipefail
export LC_ALL=C

source=$(dirname "$(realpath "$0")")
PATH=$(realpath "${1:-$source/../build}/bin"):$PATH
work=$(mktemp -d)
cd "$work"
export ALLOCTRACE_SOCKET=$work/api.sock
trap 'jobs -p | xargs -r kill 2>/dev/null; wait; rm -rf "$work"' EXIT
gcc -O2 "$source/agent_loads.c" -o loads
: >default.toml

stop() { kill "$1" && { wait "$1" || true; }; }
status() { alloctrace status --format json | jq -r "$1"; }

# Runs a load under a new agent until `probed` processes have probes, and for `settle` seconds more.
# The `seconds` after those are measured.
bench_load() {
  local probed=$1 settle=$2 seconds=$3 daemon load before
  shift 3
  alloctraced --config default.toml --scope-pid $$ --socket api.sock --state-dir state \
    2>daemon.log &
  daemon=$!
  until alloctrace status >/dev/null 2>&1; do
    kill -0 "$daemon" || { cat daemon.log >&2; exit 1; }
    sleep 0.1
  done
  ./loads "$@" &
  load=$!
  until (($(status .agent.probed_processes) >= probed)); do sleep 1; done
  sleep "$settle"
  before=$(status .agent.cpu_ns)
  sleep "$seconds"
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
bench_load 1000 25 20 crowd 5000
bench_load 0 5 10 churn 100
bench_load 0 5 10 churn 200
