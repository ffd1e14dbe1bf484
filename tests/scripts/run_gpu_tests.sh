#!/usr/bin/env bash
# Runs the GPU tests, some of them under compute-sanitizer, and the GPU benchmarks. It continues after a failure, and
# fails at the end. Each part has a timeout, which TIMEOUT_FACTOR multiplies for a slow machine.
# usage: run_gpu_tests.sh PYTHON [LOG_DIRECTORY]
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
python=$1
log_directory=${2:-build/gpu}
mkdir -p "$log_directory"
"$python" -c 'import insitu_sr._core as core; assert core.BUILT_WITH_CUDA' && nvidia-smi --list-gpus || exit

# usage: run_part NAME SECONDS COMMAND...
run_part() {
  local log=$log_directory/$1.log timeout=$(($2 * ${TIMEOUT_FACTOR:-1})) start=$SECONDS
  timeout --kill-after 3 "$timeout" "${@:3}" >"$log" 2>&1
  local status=$?
  printf '== %s: status %s after %s s\n%s\n' "$1" $status $((SECONDS - start)) "$(tail -n "${tail_length:-8}" "$log" | cut -c -160)"
  return $status
}

pytest=("$python" -m pytest -v -p no:cacheprovider)
writer_tests=tests/gpu/test_gpu_writer.py
sanitized_tests='(equals_host and (masked or local_noise or relative)) or (capture and masked) or whole_numbers'
process_ids=()
failure_count=0

OMP_NUM_THREADS=2 run_part writer 45 "${pytest[@]}" $writer_tests -k 'not full_gpu' &
process_ids+=($!)
OMP_NUM_THREADS=2 run_part models 45 "${pytest[@]}" tests/gpu --ignore $writer_tests --numprocesses 5 &
process_ids+=($!)
for tool in memcheck racecheck synccheck; do
  # Without torch's caching allocator, a read past an array is a read past its allocation.
  OMP_NUM_THREADS=1 PYTORCH_NO_CUDA_MEMORY_CACHING=1 tail_length=4 run_part $tool 45 \
    compute-sanitizer --tool $tool --error-exitcode 1 --print-limit 5 --kernel-name kns=insitu \
    "${pytest[@]}" $writer_tests -k "$sanitized_tests" &
  process_ids+=($!)
done
for process_id in "${process_ids[@]}"; do
  wait "$process_id" || ((++failure_count))
done

# These need the GPU for themselves.
tail_length=60 run_part benchmark 40 "$python" -u benchmarks/gpu.py || ((++failure_count))
tail_length=3 run_part full_gpu 10 "${pytest[@]}" $writer_tests -k full_gpu || ((++failure_count))
echo "$failure_count parts failed. The logs are in $log_directory."
exit $((failure_count > 0))
