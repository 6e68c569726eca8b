#!/bin/bash
# Usage: bench/agent.sh [BUILD-DIR]
#
# What the default agent costs its targets, from rounds with and without it, taken in turn. Needs
# root, a quiet machine and the packages of `scripts/install-packages bench`. The daemon is scoped to
# this script. ROUNDS sets the rounds.
set -euo pipefail
export LC_ALL=C

source=$(dirname "$(realpath "$0")")
PATH=$(realpath "${1:-$source/../build}/bin"):$PATH:/usr/sbin
work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
export ALLOCTRACE_SOCKET=$work/api.sock
daemon=
trap 'jobs -p | xargs -r kill 2>/dev/null; wait; rm -rf "$work"' EXIT
gcc -O2 "$source/agent_loads.c" -o loads
: >default.toml

start_agent() {
  alloctraced --config default.toml --scope-pid $$ --socket api.sock --state-dir state "$@" \
    2>daemon.log &
  daemon=$!
  until alloctrace status >/dev/null 2>&1; do
    kill -0 "$daemon" || { cat daemon.log >&2; exit 1; }
    sleep 0.1
  done
}

stop() { kill "$1" && { wait "$1" || true; }; }
status() { alloctrace status --format json | jq -r "$1"; }
cpu_ns_of() { cat /proc/"$1"/task/*/schedstat | awk '{ ns += $1 } END { printf "%.0f", ns }'; }

step() {
  echo "$1" >&"${stepper[1]}"
  read -r -u "${stepper[0]}" ns
  echo "$ns"
}

sqlite_ns() {
  local TIMEFORMAT='%3U %3S'
  { time sqlite3 :memory: <"$source/../scripts/example.sql" >/dev/null; } 2>&1 |
    awk '{ print ($1 + $2) * 1e9 }'
}

# Each server has a core to itself, and the figure is its CPU time for one request.
redis_ns() {
  local before
  before=$(cpu_ns_of "$redis")
  taskset -c 1 redis-benchmark -h 127.0.0.1 -p "$port" -t set,get -r 10000 -n "$1" -q >/dev/null
  echo "$((($(cpu_ns_of "$redis") - before) / (2 * $1)))"
}

nginx_ns() {
  local before requests
  before=$(cpu_ns_of "$nginx")
  requests=$(taskset -c 1 wrk -t 1 -c 32 -d 1s "http://127.0.0.1:$((port + 1))/page" |
    awk '/requests in/ { print $1 }')
  echo "$((($(cpu_ns_of "$nginx") - before) / requests))"
}

measure() {
  # The governor tries its probes on each load once, and takes them out: steady state follows.
  sleep 0.3
  step malloc >/dev/null
  redis_ns 3000 >/dev/null
  for load in malloc syscall fault; do step "$load" >>"$load.$1"; done
  sqlite_ns >>"sqlite3.$1"
  redis_ns 40000 >>"redis.$1"
  nginx_ns >>"nginx.$1"
}

# The median of the numbers on standard input, and half the distance between their quartiles.
spread() {
  sort -g | awk '{ v[NR] = $1 } END {
    print v[int((NR + 1) / 2)], (v[NR + 1 - int((NR + 3) / 4)] - v[int((NR + 3) / 4)]) / 2 }'
}

bench_targets() {
  port=$((20000 + $$ % 10000))
  coproc stepper { exec ./loads serve; }
  taskset -c 0 redis-server --bind 127.0.0.1 --port "$port" --save '' >redis.log &
  redis=$!
  head -c 1024 /dev/zero >page
  cat >nginx.conf <<END
daemon off; master_process off; pid $work/nginx.pid; events {}
http { access_log off; server { listen 127.0.0.1:$((port + 1)); root $work; } }
END
  taskset -c 0 nginx -e "$work/nginx.log" -c "$work/nginx.conf" &
  nginx=$!
  sleep 5 # old enough for probes

  local slowest=0 hook
  for _ in $(seq "${ROUNDS:-9}"); do
    measure none
    for mapping in syscalls libc; do
      start_agent --mapping-source "$mapping"
      measure "$mapping"
      [[ $mapping == libc ]] || hook=$(status .agent.mapping_hook)
      slowest=$(status "[(.agent.slowest_shed_ns | tonumber), $slowest] | max")
      stop "$daemon"
    done
  done

  echo "CPU time with the agent over that without: median of rounds +/- half the quartile range"
  printf '%-10s %14s %18s %18s\n' load 'untraced, ns' "default ($hook)" 'libc source'
  for load in malloc sqlite3 redis nginx syscall fault; do
    printf '%-10s %14.0f' "$load" "$(spread <"$load.none" | cut -d ' ' -f 1)"
    for mapping in syscalls libc; do
      paste "$load.$mapping" "$load.none" | awk '{ print $1 / $2 }' | spread |
        awk '{ printf "    %.3f +/- %.3f", $1, $2 }'
    done
    echo
  done
  echo "slowest shed: $((slowest / 1000000)) ms"
  stop "$redis"
  stop "$nginx"
}

bench_targets
