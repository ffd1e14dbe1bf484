#!/usr/bin/env bash
# Fuzzes the decoder under ASan and UBSan, starting from the records of the golden run. It needs clang with libFuzzer.
# usage: fuzz.sh PYTHON SECONDS
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$1 seconds=$2 build_directory=build/fuzz

mkdir -p "$build_directory/corpus"
"$python" tests/support/golden_runs.py "$build_directory/corpus"
CXX=${CLANG:-clang++} cmake -S . -B "$build_directory" -DINSITU_SR_FUZZER=ON -DINSITU_SR_LIBRARY=OFF -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_CXX_FLAGS="-O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
cmake --build "$build_directory" --parallel "$(getconf _NPROCESSORS_ONLN)"
"$build_directory/fuzz_decoder" "$build_directory/corpus" -max_total_time="$seconds" -max_len=4096 -timeout=30 -artifact_prefix="$build_directory/"
