#!/bin/bash
# Usage: bench/agent.sh [BUILD-DIR [DAEMON-FLAG...]]
#
# What the default agent costs its targets in steady state, from many short rounds with and without
# it. Needs root and a quiet machine. The daemon is scoped to this script. ROUNDS sets the rounds.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/harness.sh"

cpu_ns_of() { cat /proc/"$1"/task/*/schedstat | awk '{ ns += $1 } END { printf "%.0f", ns }'; }

step() {
  echo "$1" >&"$to_loads"
  read -r -u "$from_loads" ns
  echo "$ns"
}

sqlite_ns() {
  local before
  before=$(cpu_ns_of "$sqlite")
  echo "$query" >&"$to_sqlite"
  read -r -u "$from_sqlite"
  echo "$(($(cpu_ns_of "$sqlite") - before))"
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
  requests=$(timeout --preserve-status -s INT 0.15 \
    taskset -c 1 wrk -t 1 -c 32 "http://127.0.0.1:$((port + 1))/page" |
    awk '/requests in/ { print $1 }')
  echo "$((($(cpu_ns_of "$nginx") - before) / requests))"
}

# Noise only ever adds time.
least_of_three() { { "$@" && "$@" && "$@"; } | sort -g | sed -n 1p; }

measure() {
  # The governor tries its probes on each load once, and detaches them: steady state follows.
  nap 0.2
  step malloc >/dev/null
  sqlite_ns >/dev/null
  redis_ns 1000 >/dev/null
  nginx_ns >/dev/null
  for load in malloc syscall fault; do least_of_three step "$load" >>"$load.$1"; done
  least_of_three sqlite_ns >>"sqlite3.$1"
  least_of_three redis_ns 2000 >>"redis.$1"
  nginx_ns >>"nginx.$1"
}

gcc -O2 "$bench/agent_loads.c" -o loads
mkfifo steps durations queries answers
taskset -c 0 ./loads serve <steps >durations &
exec {to_loads}>steps {from_loads}<durations
taskset -c 0 sqlite3 :memory: <queries >answers &
sqlite=$!
exec {to_sqlite}>queries {from_sqlite}<answers
query="CREATE TABLE t AS SELECT value AS id, hex(randomblob(24)) AS name FROM generate_series(1, 20000);
  CREATE INDEX by_name ON t(name); DROP TABLE t; SELECT 'done';"
port=$((20000 + $$ % 10000))
taskset -c 0 redis-server --bind 127.0.0.1 --port "$port" --save '' >redis.log &
redis=$!
head -c 1024 /dev/zero >page
cat >nginx.conf <<END
daemon off; master_process off; pid $work/nginx.pid; events {}
http { access_log off; server { listen 127.0.0.1:$((port + 1)); root $work; } }
END
taskset -c 0 nginx -e "$work/nginx.log" -c "$work/nginx.conf" &
nginx=$!
nap 5 # old enough for probes

slowest=0
for _ in $(seq "${ROUNDS:-40}"); do
  measure none
  start_agent $$ '' "${@:2}"
  measure agent
  read -r hook slowest < <(status \
    ".agent | [.mapping_hook, ([(.slowest_shed_ns | tonumber), $slowest] | max)] | @tsv")
  stop "$daemon"
done

echo "CPU time with the agent ($hook) over that without: median and its 95% interval"
printf '%s\n' '| Load | Untraced | With the agent |' '|---|---|---|'
for load in malloc sqlite3 redis nginx syscall fault; do
  echo "$(median <"$load.none") $(quotients "$load.agent" "$load.none" | median_and_error)" |
    awk -v load="$load" '{ printf "| %s | %.0f ns | %.3f ± %.3f |\n", load, $1, $2, $3 }'
done
echo "slowest detach: $((slowest / 1000000)) ms"
