#!/bin/bash
# Usage: bench/naming.sh [BUILD-DIR]
#
# Names every call site of libc, with lines and inlined calls, against llvm-symbolizer; then of
# two generated libraries, one ten times the other. Each figure is the best of 7 rounds, taken in
# turn, and includes the worker. Fails when alloctrace is slower or larger, or not linear.
set -euo pipefail
export LC_ALL=C
unset DEBUGINFOD_URLS

build=${1:-$(dirname "$0")/../build}
cmake --build "$build" --target naming_driver >&2
driver=$(realpath "$build/bench/naming_driver")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

call_sites() {
  objdump -d --no-show-raw-insn "$1" | awk '$2 == "call" { sub(":", "", $1); print "0x" $1 }'
}

# generate NAME UNITS: a library of so many units, each with 1,300 calls inlined two deep.
generate() {
  mkdir "$1"
  for unit in $(seq "$2"); do objcopy --prefix-symbols="u${unit}_" unit.o "$1/$unit.o"; done
  gcc -shared -nostdlib "$1"/*.o -o "$1.so"
}

# measure NAME TOOL: appends "WALL-SECONDS CPU-SECONDS PEAK-KIB" to NAME.TOOL.rounds.
measure() {
  local TIMEFORMAT='%3R %3U %3S'
  local command=("$driver" "$1.so")
  [[ $2 == llvm ]] && command=(/usr/bin/time -f %M llvm-symbolizer --obj="$1.so")
  if ! { time "${command[@]}" <"$1.sites" >"$1.$2.out" 2>peak; } 2>seconds; then
    cat peak >&2
    exit 1
  fi
  awk -v peak="$(tail -n 1 peak)" '{ print $1, $2 + $3, peak }' seconds >>"$1.$2.rounds"
}

best() { cut -d ' ' -f "$3" "$1.$2.rounds" | sort -n | head -n 1; }

# Each place as FILE:LINE, without the folder or llvm-symbolizer's column.
places() { sed -nE 's|^([^:]*/)?([^/:]+:[0-9]+)(:[0-9]+)?$|\2|p' "$1"; }

failed=0
# check WHAT OURS THEIRS LIMIT
check() {
  awk -v what="$1" -v a="$2" -v b="$3" -v limit="$4" 'BEGIN {
    missed = a / b > limit
    printf "%-40s %5.2f  (at most %s)%s\n", what, a / b, limit, missed ? "  FAILED" : ""
    exit missed
  }' || failed=1
}

{
  echo 'void sink(int);'
  echo 'static inline __attribute__((always_inline)) void inner(int n) { sink(n); }'
  echo 'static inline __attribute__((always_inline)) void outer(int n) { inner(n + 1); }'
  for function in $(seq 100); do
    echo "int f$function(int n) {"
    for call in $(seq 13); do echo "  outer(n * $function + $call);"; done
    echo '  return n; }'
  done
} >unit.c
gcc -O2 -g -fPIC -c unit.c
generate small 10
generate large 100
ln -s /lib/x86_64-linux-gnu/libc.so.6 libc.so

printf '%-6s %8s  %-10s %7s %7s %9s\n' file sites tool 'wall s' 'CPU s' 'peak MiB'
for file in libc small large; do
  call_sites $file.so >$file.sites
  for _ in $(seq 7); do
    measure $file alloctrace
    measure $file llvm
  done
  if ! cmp -s <(places $file.alloctrace.out) <(places $file.llvm.out); then
    echo "the two tools disagree on the lines of $file" >&2
    failed=1
  fi
  for tool in alloctrace llvm; do
    printf '%-6s %8d  %-10s %7.3f %7.3f %9d\n' $file "$(wc -l <$file.sites)" $tool \
      "$(best $file $tool 1)" "$(best $file $tool 2)" $(($(best $file $tool 3) / 1024))
  done
done

echo
check 'libc: wall time over llvm-symbolizer' "$(best libc alloctrace 1)" "$(best libc llvm 1)" 1
check 'libc: CPU time over llvm-symbolizer' "$(best libc alloctrace 2)" "$(best libc llvm 2)" 1
check 'libc: memory over llvm-symbolizer' "$(best libc alloctrace 3)" "$(best libc llvm 3)" 1
check 'ten times the size: CPU time' "$(best large alloctrace 2)" "$(best small alloctrace 2)" 12
exit $failed
