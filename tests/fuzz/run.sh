#!/usr/bin/env bash
# run.sh BUILD SECONDS TARGET: what `./dev fuzz` does for each target.
set -euo pipefail
build=$1 seconds=$2 target=$3
seeds=$(dirname "${BASH_SOURCE[0]}")/../fixtures/fuzz/$target
work=$build/findings/$target
if [[ ! -d $seeds ]]; then
  echo "no fuzz target is called $target; see tests/fixtures/fuzz" >&2
  exit 1
fi
mkdir -p "$work/corpus"
scratch=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$scratch"' EXIT

if TRAINER_FUZZ_TARGET=$target TMPDIR=$scratch XDG_CACHE_HOME=$scratch UBSAN_OPTIONS=print_stacktrace=1 \
  "$build/bin/fuzzer" -max_total_time="$seconds" -timeout=20 -rss_limit_mb=2048 \
  -artifact_prefix="$work/" "$work/corpus" "$seeds" >"$work/log" 2>&1; then
  echo "$target: $(tail -n 1 "$work/log")"
else
  echo "$target: FAILED; see $work/log"
  grep -E 'SUMMARY|Test unit written' "$work/log"
  exit 1
fi
