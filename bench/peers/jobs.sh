#!/bin/bash
# The workloads, and how to start bpftrace. Each job waits on its standard input for its work, so a
# tracer can be ready before the clock starts. Source it after harness.sh.
# shellcheck disable=SC2034,SC2154

workloads=(loop-1 loop-2 sqlite3 python3 compile redis)
sampler=$build/lib/liballoctrace.so
port=$((20000 + $$ % 10000))

# Sets `job`, the command, and writes its work to the file `input`. $2 is the loop's length.
prepare_job() {
  case $1 in
    loop-*)
      job=(malloc_loop "${1#loop-}")
      echo "$2" >input
      ;;
    sqlite3)
      job=(sqlite3 :memory:)
      sed 's/200000/80000/' "$bench/../scripts/example.sql" >input
      ;;
    python3) # parses 16,000 lines of its own library, and prints their syntax tree
      job=(/usr/bin/python3 -m ast)
      cat /usr/lib/python3*/{_pydecimal,argparse,inspect,typing}.py >input
      ;;
    compile)
      job=("$(g++ -print-prog-name=cc1plus)" -quiet -O2 -fpreprocessed -o /dev/null -)
      [[ -e unit.ii ]] || g++ -E -x c++ -o unit.ii - <<'END'
#include <map>
#include <string>
#include <vector>
std::map<std::string, std::vector<int>> places(const std::vector<std::string>& words) {
  std::map<std::string, std::vector<int>> found;
  for (const std::string& word : words) found[word].push_back(&word - words.data());
  return found;
}
END
      cp unit.ii input
      ;;
    redis)
      job=(redis-server -)
      printf '%s\n' 'bind 127.0.0.1' "port $port" 'save ""' >input
      ;;
  esac
}

# The client of the redis job: so many requests of each of four kinds, in pipelines, and a shutdown.
load_redis() {
  local port=$1
  until (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do nap 0.002; done
  redis-benchmark -h 127.0.0.1 -p "$port" -t set,get,lpush,hset -r 100000 -P 32 -n "$2" -q >/dev/null
  redis-cli -h 127.0.0.1 -p "$port" shutdown nosave
}

# The figure of a sampler whose probes were detached would flatter it.
require_no_detach() {
  [[ $(status '.agent.sheds // 0') == 0 ]] || { echo 'the sampler was detached' >&2; exit 1; }
}

mkdir private
cp /usr/lib/x86_64-linux-gnu/libc.so.6 private
sed "s|:LIBC:|:$work/private/libc.so.6:|" "$bench/peers/leaks.bt" >leaks.bt

# As $tracer. It probes whoever runs with LD_LIBRARY_PATH=$work/private.
start_bpftrace() {
  unshare --mount sh -c 'mount -t tracefs none /sys/kernel/tracing
    mount -t debugfs none /sys/kernel/debug; exec bpftrace leaks.bt' >bpftrace.log 2>&1 &
  tracer=$!
}

# It can miss a gentler signal.
stop_bpftrace() {
  { kill -KILL "$tracer" && wait "$tracer"; } 2>/dev/null || true
  tracer=
}
