#!/bin/bash
# What the benchmark scripts share. Sourcing it with the build folder as $1 enters a scratch folder,
# and ends the script's background jobs when the script does.
set -euo pipefail
export LC_ALL=C
unset DEBUGINFOD_URLS

bench=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
build=$(realpath "${1:-$bench/../build}")
PATH=$build/bin:$build/bench:$PATH:/usr/sbin
work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
export ALLOCTRACE_SOCKET=$work/api.sock
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait; rm -rf "$work"' EXIT

exec {never}<> <(:)
nap() { read -r -t "$1" -u "$never" || true; }

stop() { kill "$1" && { wait "$1" || true; }; }
get() { curl -sSf --noproxy '*' "$@"; }
status() { get --unix-socket api.sock http://localhost/v1/status | jq -r "$1"; }

# await PID LOG COMMAND...: until the command succeeds. Shows the log if the process ends first.
await() {
  local pid=$1 log=$2
  local deadline=$((SECONDS + 300))
  shift 2
  until "$@"; do
    if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
      echo "gave up waiting for: $*" | cat - "$log" >&2
      exit 1
    fi
    nap 0.02
  done
}

has_heap_source() { [[ $(alloctrace ps --format json) == *SOURCE_@(PROBES|SAMPLER)* ]]; }
is_tracing() { alloctrace status >/dev/null 2>&1; }

# start_agent PID CONFIG-TEXT [FLAG...]: a daemon for that process and its descendants, as $daemon.
start_agent() {
  echo "$2" >agent.toml
  alloctraced --config agent.toml --scope-pid "$1" --socket api.sock --state-dir state "${@:3}" \
    2>daemon.log &
  daemon=$!
  await "$daemon" daemon.log is_tracing
}

# The median of the numbers on standard input, and half the distance between their quartiles.
spread() {
  sort -g | awk '{ v[NR] = $1 } END {
    quarter = int((NR + 3) / 4)
    printf "%.6g %.6g\n", (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2,
      (v[NR + 1 - quarter] - v[quarter]) / 2 }'
}

median() { spread | cut -d ' ' -f 1; }

# The median, and half the width of its 95% confidence interval, from order statistics.
median_and_error() {
  sort -g | awk '{ v[NR] = $1 } END {
    low = int((NR + 1) / 2 - 0.98 * sqrt(NR))
    if (low < 1) low = 1
    printf "%.6g %.6g\n", (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2,
      (v[NR + 1 - low] - v[low]) / 2 }'
}

# quotients FILE FILE: line by line.
quotients() { paste "$1" "$2" | awk '{ print $1 / $2 }'; }
