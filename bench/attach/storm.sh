#!/bin/bash
# Usage: bench/attach/storm.sh [BUILD-DIR]
#
# Attaches and detaches over and over, with a short capture now and then: first on the self-checking
# program of tests/e2e/attach, then on real servers under load. Prints a Markdown table, and fails
# if any came to harm. Needs root, and the target attach_tests. STORM_CYCLES and SERVER_CYCLES set
# the counts, and SERVERS which servers are tried.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/../harness.sh"

storm_cycles=${STORM_CYCLES:-10000}
server_cycles=${SERVER_CYCLES:-200}
read -ra servers <<<"${SERVERS-redis nginx python3 node java}"
# Below the ephemeral ports, which the load's own connections take.
port=$((20000 + $$ % 10000))

give_up() {
  echo "storm: $1" | cat - "${@:2}" >&2
  exit 1
}

serve_redis() { exec redis-server --bind 127.0.0.1 --port "$port" --save ''; }

serve_nginx() {
  cat >nginx.conf <<END
daemon off;
worker_processes 2;
pid nginx.pid;
events {}
http {
  access_log off;
  $(printf '%s_temp_path .; ' client_body proxy fastcgi uwsgi scgi)
  server { listen 127.0.0.1:$port; root site; }
}
END
  exec nginx -p "$work" -c nginx.conf -e stderr
}

serve_python3() {
  exec /usr/bin/python3 -m http.server --bind 127.0.0.1 --directory site --protocol HTTP/1.1 \
    "$port" 2> >(grep --line-buffered -v '" 200 -$' >&2)
}

serve_node() {
  exec node -e "
    const send = (response) => (error, page) => response.writeHead(error ? 500 : 200).end(page);
    require('http').createServer((_, response) => require('fs').readFile('site/index.html', send(response)))
      .listen($port, '127.0.0.1');"
}

serve_java() {
  cat >Server.java <<END
import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.nio.file.*;

class Server {
  public static void main(String[] arguments) throws Exception {
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", $port), 64);
    server.setExecutor(java.util.concurrent.Executors.newFixedThreadPool(4));
    server.createContext("/", exchange -> {
      byte[] page = Files.readAllBytes(Path.of("site/index.html"));
      exchange.sendResponseHeaders(200, page.length);
      try (var body = exchange.getResponseBody()) { body.write(page); }
    });
    server.start();
  }
}
END
  exec java -Xmx128m -Dsun.net.httpserver.nodelay=true Server.java
}

answers() {
  if [[ $1 == redis ]]; then
    redis-cli -h 127.0.0.1 -p "$port" ping >/dev/null 2>&1
  else
    get "http://127.0.0.1:$port/" 2>/dev/null | cmp -s - site/index.html
  fi
}

# As $load. redis-benchmark exits at its first error, and wrk counts them.
start_load() {
  if [[ $1 == redis ]]; then
    redis-benchmark -h 127.0.0.1 -p "$port" -t set,get,lpush,lpop -r 100000 -P 8 -c 8 -l -q \
      >load.log 2>&1 &
  else
    wrk --threads 1 --connections 4 --duration 24h --timeout 10s "http://127.0.0.1:$port/" \
      >load.log 2>&1 &
  fi
  load=$!
}

# Sets `requests`.
end_load() {
  kill -0 "$load" || give_up "the client of $1 has ended" load.log
  if [[ $1 == redis ]]; then
    stop "$load" 2>/dev/null
    requests=$(redis-cli -h 127.0.0.1 -p "$port" info stats |
      awk -F '[:\r]' '$1 == "total_commands_processed" { print $2 }')
  else
    kill -INT "$load" && wait "$load"
    requests=$(awk '/ requests in / { print $1 }' load.log)
  fi
  ! grep -qiE 'error|non-2xx' load.log || give_up "the client of $1 saw errors" load.log
  ((requests > 0)) || give_up "$1 served nothing" load.log
}

# cycle NUMBER SELECTION...: each tenth has a capture, which is exact and sampled by turns.
cycle() {
  local sampling=()
  (($1 % 20 == 0)) || sampling=(--sample-bytes 64K)
  alloctrace attach "${@:2}" --sample-bytes 16K && alloctrace detach "${@:2}" || return
  (($1 % 10 != 0)) || alloctrace capture "${@:2}" --no-daemon --heap-source in-process \
    --duration 100ms "${sampling[@]}" -o out.alloctrace
}

family_of() { echo "$1" && cat "/proc/$1"/task/*/children; }
footprint() {
  local maps fds=("/proc/$1"/fd/*)
  mapfile -t maps <"/proc/$1/maps"
  echo "${#maps[@]} mappings, ${#fds[@]} descriptors," \
    "$(awk '$1 == "RssAnon:" { print int($2 / 1024) }' "/proc/$1/status") MiB"
}

storm_server() {
  "serve_$1" >server.log 2>&1 &
  local server=$! family first number
  local selection=(--pid "$server")
  [[ $1 != nginx ]] || selection+=(--children)
  await "$server" server.log answers "$1"
  start_load "$1"
  for ((number = 0; number <= server_cycles; number++)); do
    cycle "$number" "${selection[@]}" >cycle.log 2>&1 ||
      give_up "cycle $number on $1 failed" cycle.log server.log
    # What the first cycle maps is there to stay.
    ((number > 0)) || first=$(footprint "$server") family=$(family_of "$server" 2>/dev/null || true)
  done
  local last
  last=$(footprint "$server")
  end_load "$1"
  answers "$1" || give_up "$1 no longer answers" server.log
  # nginx would replace a worker that had crashed.
  [[ $1 != nginx || $(family_of "$server") == "$family" ]] || give_up "$1 lost a worker" server.log
  stop "$server" 2>/dev/null
  echo "| $1 | $server_cycles | $requests requests without an error; from $first to $last |"
}

printf '%s\n' '| Program | Cycles | Outcome |' '|---|---|---|'
ALLOCTRACE_STORM_CYCLES=$storm_cycles "$build/tests/attach_tests" --gtest_filter='Storm.*' \
  >storm.log 2>&1 || give_up 'the self-checking program came to harm' storm.log
sed -nE 's/^([0-9]+) cycles, (.*)/| the self-checking program | \1 | \2 |/p' storm.log

mkdir -m 755 site
seq 2000 >site/index.html
chmod 644 site/index.html
for name in "${servers[@]}"; do
  storm_server "$name"
  port=$((port + 1))
done
