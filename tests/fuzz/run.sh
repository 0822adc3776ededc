#!/usr/bin/env bash
# run.sh BUILD SECONDS [TARGET...] runs each fuzzer, or those named, on its corpus in BUILD/corpus, which grows from run
# to run. An input that finds a bug is left in BUILD; pass it to the fuzzer to see the bug again.
set -euo pipefail
build=$1 seconds=$2
shift 2
(($#)) || set -- $(basename --suffix=_fuzzer.cpp "$(dirname "$0")"/*_fuzzer.cpp)

for target in "$@"; do
  echo "Fuzzing $target for $seconds seconds"
  mkdir -p "$build/corpus/$target"
  SORUS_NUM_THREADS=1 "$build/${target}_fuzzer" "$build/corpus/$target" -max_total_time="$seconds" -max_len=8192 \
    -timeout=20 -rss_limit_mb=2048 -artifact_prefix="$build/$target-" -verbosity=0 -print_funcs=0 -print_final_stats=1 2>&1 |
    sed '/^###### Recommended dictionary/,/^###### End/d'
done
