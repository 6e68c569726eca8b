#!/bin/bash
# What scripts/soak does to the daemon while it watches the load.
# shellcheck disable=SC2154 # that script sets work, logs, load, daemon and address

children_of() { cat "/proc/$1"/task/*/children 2>/dev/null | tr ' ' '\n'; }

# children_with PARENT FILE TEXT: those that have the text in that file of /proc.
children_with() {
  local child
  for child in $(children_of "$1"); do
    if grep -qsaF "$3" "/proc/$child/$2"; then echo "$child"; fi
  done
}

fetch() { curl --disable --silent --show-error --fail --noproxy '*' --max-time 60 "$@"; }
ask() { fetch --unix-socket "$ALLOCTRACE_SOCKET" "http://localhost/$1" "${@:2}"; }

scrape() {
  fetch --fail-early --output "$work/metrics" "http://$address/metrics" \
    --output "$work/heap" "http://$address/debug/pprof/heap" &&
    grep -q '^alloctrace_' "$work/metrics" && gzip --test <"$work/heap"
}

browse() {
  fetch --fail-early "http://$address/"{,'debug/pprof/allocs?seconds=2'} &&
    ask v1/processes && ask v1/dumps && ask 'v1/dump?format=json'
}

capture() {
  "$work/alloctrace" capture --pid "$service" --duration 3s -o "$work/capture.alloctrace" &&
    "$work/alloctrace" report "$work/capture.alloctrace" --view allocated --format folded |
    grep CheckedHeap::step
}

reload() { kill -HUP "$daemon"; }

kill_own_worker() {
  local worker
  worker=$(children_with "$daemon" cmdline alloctrace-elf | shuf -n 1)
  [[ -n $worker ]] && kill -KILL "$worker"
}

# These hang up when they have had enough, so only a failure to connect counts.
send_slowly() (
  trap '' PIPE
  exec 3<>"/dev/tcp/${address/://}" || exit
  printf 'GET /metrics HTTP/1.1\r\n' >&3
  for line in {1..10}; do sleep 1 && printf 'X-%s: 1\r\n' "$line" >&3; done || true
)

read_nothing() (
  exec 3<>"/dev/tcp/${address/://}" || exit
  for _ in {1..8}; do printf 'GET /metrics HTTP/1.1\r\nHost: %s\r\n\r\n' "$address" >&3; done
  sleep 10
)

read_slowly() {
  local timed_out=28
  ask v1/dump --header 'Accept: application/json' --limit-rate 1k --max-time 10 ||
    (($? == timed_out))
}

# every SECONDS CLIENT
every() {
  local second
  while [[ -e $work/running ]]; do
    for ((second = 0; second < $1; second++)); do
      sleep 1
      [[ -e $work/running ]] || return 0
    done
    if "$2" >/dev/null 2>"$work/$2.err"; then
      echo "$2" >>"$logs/done"
    else
      echo "$(date +%T) $2: $(<"$work/$2.err")" >>"$logs/failures"
    fi
  done
}

start_clients() {
  local client
  service=$(children_with "$load" comm service)
  clients=()
  for client in 1:scrape 5:browse 20:capture 25:reload 15:kill_own_worker \
    1:send_slowly 1:read_nothing 1:read_slowly; do
    every "${client%:*}" "${client#*:}" &
    clients+=($!)
  done
}
