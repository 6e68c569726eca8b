#!/bin/bash
# Usage: bench/peers/compare.sh [BUILD-DIR]
#
# Every workload under every tracer, in turn, for ROUNDS rounds; prints Markdown tables. WORKLOADS
# and MODES narrow it. Needs root and a quiet machine.
# shellcheck source=bench/harness.sh
source "$(dirname "$0")/../harness.sh"
# shellcheck source=bench/peers/jobs.sh
source "$bench/peers/jobs.sh"

modes=(untraced agent sampler sampled-capture sampled-run exact probes bpftrace heaptrack massif
  jemalloc jemalloc-prof)
read -ra workloads <<<"${WORKLOADS:-${workloads[*]}}"
read -ra modes <<<"${MODES:-${modes[*]}}"
interval=524288
jemalloc=/usr/lib/x86_64-linux-gnu/libjemalloc.so.2

title_of() {
  case $1 in
    agent) echo 'alloctrace: the agent, which detaches its probes' ;;
    sampler) echo 'alloctrace: the agent and the sampler' ;;
    sampled-capture) echo "alloctrace: \`capture --heap-source probes --sample-bytes\`" ;;
    sampled-run) echo "alloctrace: \`run --sample-bytes\`" ;;
    exact) echo "alloctrace: \`run\`" ;;
    probes) echo "alloctrace: \`run --heap-source probes\`" ;;
    jemalloc-prof) echo "jemalloc's profiler" ;;
    *) echo "$1" ;;
  esac
}

# Sets `launcher`, what comes before the job, and `pairs`, for a loop of about half a second.
prepare_mode() {
  launcher=() pairs=120000
  case $1 in
    sampler) launcher=(env "LD_PRELOAD=$sampler") ;;
    sampled-run) launcher=(alloctrace run --sample-bytes "$interval" -o out.alloctrace --) ;;
    exact) launcher=(alloctrace run -o out.alloctrace --) ;;
    probes) launcher=(alloctrace run --heap-source probes -o out.alloctrace --) ;;
    bpftrace) launcher=(env "LD_LIBRARY_PATH=$work/private") ;;
    heaptrack) launcher=(heaptrack -o heaptrack.out) ;;
    massif) launcher=(valgrind --tool=massif --massif-out-file=massif.out) ;;
    jemalloc) launcher=(env "LD_PRELOAD=$jemalloc") ;;
    jemalloc-prof) launcher=(env "LD_PRELOAD=$jemalloc" 'MALLOC_CONF=prof:true,prof_final:true') ;;
  esac
  [[ $1 != @(untraced|agent|sampler|jemalloc*) ]] || pairs=25000000
  [[ $1 != @(exact|sampled-run) ]] || pairs=5000000
}

is_attached() { (($(find /proc/"$tracer"/fd -lname '*bpf-prog*' 2>/dev/null | wc -l) >= 3)); }

# Sets `tracer`, if the mode has one that is not the job's ancestor.
attach() {
  tracer=
  case $1 in
    agent | sampler)
      start_agent "$2" $'[agent]\nprobe_after = "0s"'
      tracer=$daemon
      await "$tracer" daemon.log has_heap_source
      ;;
    sampled-capture)
      : >capture.log
      alloctrace capture --no-daemon --heap-source probes --pid "$2" --sample-bytes "$interval" -o out.alloctrace \
        >capture.log 2>&1 &
      tracer=$!
      await "$tracer" capture.log grep -q Capturing capture.log
      ;;
    bpftrace)
      start_bpftrace
      await "$tracer" bpftrace.log is_attached
      nap 0.2
      ;;
  esac
}

# Every pair of the loop is in the recording, on a stack that passes through all its levels.
require_whole_stacks() {
  alloctrace report out.alloctrace --view allocated --unit count --format folded |
    awk -v levels="$(seq -s ';' -f level%g 16)" -v pairs="$1" '
      index($0, levels) && !/truncated/ { seen += $NF }
      END { if (seen != pairs) { print seen + 0, "whole stacks of", pairs > "/dev/stderr"; exit 1 } }'
}

trial() {
  local workload=$1 mode=$2 pid ns outcome cpu_ns bytes from to job_timer
  prepare_mode "$mode"
  prepare_job "$workload" "$pairs"
  rm -f out.alloctrace
  job_timer input job.log "${launcher[@]}" "${job[@]}" <to-job_timer >from-job_timer &
  job_timer=$!
  exec {to}>to-job_timer {from}<from-job_timer
  read -r -u "$from" pid || { cat job.log >&2; exit 1; }
  attach "$mode" "$pid"
  echo "$tracer" >&"$to"
  [[ $workload != redis ]] || load_redis "$port" 15000
  read -r -u "$from" ns
  [[ $mode != sampler ]] || require_no_detach
  [[ $mode != @(agent|sampler) ]] || kill "$tracer"
  [[ $mode != bpftrace ]] || stop_bpftrace
  read -r -u "$from" outcome cpu_ns bytes _
  exec {to}>&- {from}<&-
  wait "$job_timer" ${tracer:+"$tracer"}
  ((outcome == 0)) || { cat job.log >&2; exit 1; }

  if [[ $workload == loop-* ]]; then sed -n 's/^pair //p' job.log; else echo "${ns}e-9"; fi \
    >>"time.$workload.$mode"
  echo "$cpu_ns" >>"cpu.$workload.$mode"
  echo "$bytes" >>"memory.$workload.$mode"
  [[ -e out.alloctrace ]] || return 0
  alloctrace report out.alloctrace --format json | jq .losses.events >>lost
  [[ $workload/$mode != loop-*/@(exact|probes) ]] || require_whole_stacks "$((pairs * ${workload#loop-}))"
}

# table CELL-FUNCTION WORKLOAD...: a row for each mode.
table() {
  local cell=$1 mode workload
  shift
  echo
  printf '| %s ' '' "$@"
  printf '|\n|---'
  printf '|---%.0s' "$@"
  echo '|'
  for mode in "${modes[@]}"; do
    printf '| %s ' "$(title_of "$mode")"
    for workload in "$@"; do
      # The script probes libc's malloc, and redis uses jemalloc's.
      if [[ $workload == redis && ($mode == bpftrace || $cell == share_cell) ]]; then
        printf '| - '
      else
        printf '| %s ' "$("$cell" "$workload" "$mode")"
      fi
    done
    echo '|'
  done
  echo
}

time_cell() {
  if [[ $1 == loop-* ]]; then
    spread <"time.$1.$2" | awk '{ printf $1 < 100 ? "%.1f ± %.1f ns" : "%.0f ± %.0f ns", $1, $2 }'
  elif [[ $2 == untraced ]]; then
    spread <"time.$1.$2" | awk '{ printf "%.2f ± %.2f s", $1, $2 }'
  else
    quotients "time.$1.$2" "time.$1.untraced" | spread | awk '{ printf "%.2f ± %.2f", $1, $2 }'
  fi
}

added_time() { paste "time.$1.$2" "time.$1.untraced" | awk '{ print $1 - $2 }'; }

share_cell() {
  quotients <(added_time "$1" "$2") <(added_time "$1" bpftrace) | spread |
    awk '{ printf "%.2f ± %.2f", $1, $2 }'
}

cost_cell() {
  echo "$(median <"cpu.$1.$2") $(median <"memory.$1.$2") $(median <"memory.$1.untraced")" |
    awk '{ printf "%.2f s, %.0f MiB", $1 / 1e9, ($2 > $3 ? $2 - $3 : 0) / 2^20 }'
}

mkfifo to-job_timer from-job_timer
: >lost
for round in $(seq "${ROUNDS:-3}"); do
  for workload in "${workloads[@]}"; do
    echo "round $round: $workload" >&2
    for mode in "${modes[@]}"; do trial "$workload" "$mode"; done
  done
done

echo 'Time for a pair in the loops; for the rest, time over the untraced time:'
table time_cell "${workloads[@]}"
echo "CPU time of the tracer's own processes, and memory added in all:"
table cost_cell "${workloads[@]}"
if [[ ${modes[*]} == *bpftrace* ]]; then
  echo "Added time over bpftrace's:"
  mapfile -t modes < <(printf '%s\n' "${modes[@]}" | grep -E 'sampled-capture|probes')
  table share_cell "${workloads[@]}"
fi
awk '{ lost += $1 } END { printf "Events lost in %d recordings: %d\n", NR, lost; exit lost != 0 }' lost
