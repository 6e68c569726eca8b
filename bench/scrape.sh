#!/bin/bash
# Usage: bench/scrape.sh [BUILD-DIR]
#
# The CPU time that the daemon and its workers spend on a scrape of /metrics and of the heap profile,
# with 500 processes and 20,000 distinct stacks. The peer is a dump rendered as pprof, which caches
# nothing. Needs root, a quiet machine, curl, jq, go and about a minute. The daemon is scoped to the
# load. ROUNDS sets the rounds. It scrapes over loopback, where profiles are not compressed.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/harness.sh"

gcc -O0 -g "$bench/scrape_load.c" -o load
config='[agent]
probe_after = "1s"
sample_bytes = 1
budget = "100%"
host_budget = "1000%"
[dumps]
checkpoint_interval = "off"'

coproc load { exec ./load 500 40; }
start_agent $! "$config" --listen 127.0.0.1:0
all_probed() { sleep 1 && (($(status .agent.probed_processes) >= 500)); }
await "$daemon" daemon.log all_probed
url=$(grep -o 'http://[0-9.:]*' daemon.log)
sleep 2
echo >&"${load[1]}"
read -r -u "${load[0]}"

# Each comes after the last reading has gone stale, so that it shares no work.
cpu_ms() {
  local before
  sleep 1.1
  before=$(status .agent.cpu_ns)
  "$@"
  echo "$(status .agent.cpu_ns) $before" | awk '{ print ($1 - $2) / 1e6 }'
}
metrics() { get --compressed -o metrics.txt "$url/metrics"; }
heap() { get -o heap.pb.gz "$url/debug/pprof/heap"; }
both() { metrics && heap; }
crowd() (for _ in $(seq 16); do both & done && wait)
dump() { get -o dump.pb.gz --unix-socket api.sock 'http://localhost/v1/dump?format=pprof'; }

memory_before=$(status .agent.memory_bytes)
cold=$(cpu_ms both)
for _ in $(seq "${ROUNDS:-5}"); do
  for task in true metrics heap both crowd; do cpu_ms "$task" >>"$task.ms"; done
done
memory_after=$(status .agent.memory_bytes)
for _ in 1 2 3; do cpu_ms dump >>dump.ms; done

samples=$(go tool pprof -raw heap.pb.gz | grep -c 'service:\[')
echo "$(status .agent.watched_processes) processes; $samples samples in $(stat -c %s heap.pb.gz) bytes"
echo "CPU time in ms, medians, less the $(median <true.ms) ms that measuring takes"
row() { awk -v name="$1" -v idle="$(median <true.ms)" '{ printf "%-44s %7.1f\n", name, $1 - idle }'; }
row 'metrics and heap, the first time' <<<"$cold"
median <metrics.ms | row 'metrics'
median <heap.ms | row 'heap'
median <both.ms | row 'metrics and heap (target: under 100)'
median <crowd.ms | row 'metrics and heap, by 16 scrapers at once'
median <dump.ms | row 'peer: /v1/dump?format=pprof'
echo "memory: $((memory_before >> 20)) MiB before any scrape, $((memory_after >> 20)) MiB after"
