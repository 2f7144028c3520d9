#!/usr/bin/env bash
# Builds on a machine with a GPU, and then runs check.py there; see CONTRIBUTING.md.
set -euo pipefail

root=$(realpath "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../..")
readonly root
readonly gathered=$root/.gathered
export PYTHONPATH=$root/tests/support:$root/bench${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

usage() {
  cat <<'END'
usage: ./dev gpu-check [OPTION...]          build, then run every part within nine minutes
       ./dev gpu-check PART [CASE...]       run headline, test, resume, mesh, features, bench or memcheck
       ./dev gpu-check build [TARGET...]    build trainer and test_cuda, or these targets
       ./dev gpu-check gather               fill .gathered/, for a machine with no network
       ./dev gpu-check audit [JOB...]       list a step's launches, with no GPU

END
  python3 "$root/tests/gpu/check.py" --help | sed -n '/^options:/,$p'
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
}

local_architectures() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader | sort -u | paste -sd ';'
}

# Prints where the CMake package of python3's PyTorch is, if that was built for CUDA.
find_pytorch() {
  python3 -c 'import torch; assert torch.version.cuda; print(torch.utils.cmake_prefix_path)' \
    2>/dev/null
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

case ${1:-} in
  build)
    [[ -n ${TORCH_CUDA_ARCH_LIST:-} ]] || need_gpu
    (($# > 1)) || set -- build trainer test_cuda
    build_targets "${@:2}"
    ;;
  help | -h | --help) usage ;;
  *)
    # A mistake in the arguments should not have to wait for the build.
    cases=$(python3 "$root/tests/gpu/check.py" --list "$@")
    if [[ " $* " =~ \ (--list|--help|-h)\  ]]; then
      echo "$cases"
      exit
    fi
    need_gpu
    build_targets trainer test_cuda
    TRAINER_BUILD=$build exec python3 "$root/tests/gpu/check.py" --built-in="$SECONDS" "$@"
    ;;
esac
