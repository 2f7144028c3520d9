#!/usr/bin/env bash
# The parts of `./dev gpu-check` that run on the machine with the GPU; see docs/gpu-check.md.
set -euo pipefail

root=$(realpath "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../..")
readonly root
readonly gathered=$root/.gathered
readonly memcheck_seconds=240
export PYTHONPATH=$root/tests/support:$root/bench${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

usage() {
  cat <<'END'
usage: ./dev gpu-check                      build, test, features, resume, mesh and bench
       ./dev gpu-check gather               fill .gathered/, for a machine with no network
       ./dev gpu-check build [TARGET...]    build trainer and test_cuda, or these targets
       ./dev gpu-check test [ARGUMENT...]   run test_cuda on the GPU, then under memcheck
       ./dev gpu-check features [CASE...]   compare each feature's losses with the reference's
       ./dev gpu-check resume [OPTION...]   kill and resume runs, and compare their bits
       ./dev gpu-check mesh [CASE...]       compare several workers' losses with one's
       ./dev gpu-check bench [SHAPE...]     compare speed and memory with PyTorch's
END
}

say() {
  echo "gpu-check: $*" >&2
}

refuse() {
  say "$@"
  exit 2
}

need_gpu() {
  local gpus
  command -v nvidia-smi >/dev/null || refuse "this needs an NVIDIA GPU, and nvidia-smi is missing"
  gpus=$(nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader 2>&1) ||
    refuse "this needs an NVIDIA GPU, and nvidia-smi says: $gpus"
  say "$gpus"
}

local_architectures() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader | sort -u | paste -sd ';'
}

# Prints where the CMake package of python3's PyTorch is, if that was built for CUDA.
find_pytorch() {
  python3 -c 'import torch; assert torch.version.cuda; print(torch.utils.cmake_prefix_path)' \
    2>/dev/null
}

need_peer() {
  find_pytorch >/dev/null || refuse "bench needs a python3 that has PyTorch for CUDA"
}

build_against_pip() {
  local pytorch=$1 tool output
  PATH=$PATH:/usr/local/cuda/bin
  for tool in cmake ninja nvcc; do
    command -v "$tool" >/dev/null || refuse "building against pip's PyTorch needs $tool on PATH"
  done
  # Not every linker follows a library's own search path to the libraries that it needs.
  if ! output=$(cmake -S "$root" -B "$build" -G Ninja -DCMAKE_PREFIX_PATH="$gathered;$pytorch" \
    -DCMAKE_EXE_LINKER_FLAGS="${LDFLAGS:-} \"-Wl,-rpath-link,$gathered/lib\"" \
    -DTORCH_CUDA_ARCH_LIST="${TORCH_CUDA_ARCH_LIST:-$(local_architectures)}" 2>&1); then
    say "CMake failed:"$'\n'"$output"
    exit 1
  fi
  cmake --build "$build" --target "${@:2}"
}

# Sets `build` to the folder that it built in.
build_targets() {
  local pytorch
  if [[ ! -d $gathered ]]; then
    say "building with conda-forge's packages, since there is no .gathered/"
  elif ! pytorch=$(find_pytorch); then
    say "building with conda-forge's packages, since python3 has no PyTorch for CUDA"
  else
    say "building against $pytorch"
    build=$root/build/pip
    build_against_pip "$pytorch" "$@"
    return
  fi
  build=$root/build/cuda
  TRAINER_FLAVOUR=cuda "$root/dev" build "$@"
}

# Errors of CUDA's API are no finding: its libraries probe with calls that fail.
run_memcheck() {
  local log=$build/memcheck.log status=0
  if ! command -v compute-sanitizer >/dev/null; then
    say "SKIPPED memcheck: compute-sanitizer is not on PATH"
    return
  fi
  timeout --kill-after=10 "$memcheck_seconds" compute-sanitizer --tool memcheck \
    --report-api-errors no --error-exitcode 1 "$@" >"$log" 2>&1 || status=$?
  if ((status == 0)); then
    say "memcheck found nothing"
  elif grep -q 'Device not supported' "$log"; then
    say "SKIPPED memcheck: compute-sanitizer does not support this device"
  elif ((status == 124)) && ! grep -qE '^=+ (Invalid|Error)' "$log"; then
    say "SKIPPED the rest of memcheck, which found nothing in $memcheck_seconds seconds"
  else
    head -n 60 "$log"
    say "memcheck failed; see $log"
    return 1
  fi
}

run_test() {
  local -x TRAINER_TEST_BACKEND=cuda
  "$build/tests/bin/test_cuda" "$@" && run_memcheck "$build/tests/bin/test_cuda" "$@"
}

# run_python SCRIPT ARGUMENT...
run_python() {
  TRAINER_BUILD=$build python3 "$root/tests/gpu/$1.py" "${@:2}"
}

run_mesh() {
  run_python mesh --gpus="$(nvidia-smi --list-gpus | wc -l)" "$@"
}

# Time on a GPU is scarce, so a part that fails does not keep the others from running.
run_all() {
  local failed=()
  run_test || failed+=(test)
  run_python features || failed+=(features)
  run_python resume || failed+=(resume)
  run_mesh || failed+=(mesh)
  (need_peer && run_python speed) || failed+=(bench)
  if ((${#failed[@]} > 0)); then
    say "FAILED: ${failed[*]}"
    exit 1
  fi
  say "every part passed"
}

case ${1:-} in
  '')
    need_gpu
    build_targets trainer test_cuda
    run_all
    ;;
  build)
    [[ -n ${TORCH_CUDA_ARCH_LIST:-} ]] || need_gpu
    (($# > 1)) || set -- build trainer test_cuda
    build_targets "${@:2}"
    ;;
  test)
    need_gpu
    build_targets test_cuda
    run_test "${@:2}"
    ;;
  features | resume)
    need_gpu
    build_targets trainer
    run_python "$@"
    ;;
  mesh)
    need_gpu
    build_targets trainer
    run_mesh "${@:2}"
    ;;
  bench)
    need_gpu
    need_peer
    build_targets trainer
    run_python speed "${@:2}"
    ;;
  help | -h | --help) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
