#!/bin/bash
# Usage: bench/ingest.sh [BUILD-DIR [GOOGLE-BENCHMARK-FLAG...]]
#
# The daemon's CPU time for each heap event and its memory for each live block, beside a table made
# of std::unordered_map. Needs root, the packages of `scripts/install-packages bench` and a minute.
set -euo pipefail

build=${1:-$(dirname "$(realpath "$0")")/../build}
cmake "$build" >/dev/null # Google Benchmark may have been installed since
cmake --build "$build" --target ingest_bench >&2
exec "$build/bench/ingest_bench" --benchmark_counters_tabular=true "${@:2}"
