# What builds and runs the CUDA flavour. It installs on a machine with no GPU too.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache=4.14
  - cli11=2.7.2
  - cmake=4.4.4
  - cuda-cudart-dev=13.0.96
  - cuda-nvcc=13.0.88
  - cuda-nvrtc-dev=13.0.88
  - cuda-nvtx-dev=13.0.85
  - cuda-version=13.0
  - doctest=2.5.2
  - gxx=14.4.0
  - libboost-headers=1.91.0
  - libcrc32c=1.1.2
  - libcublas-dev=13.1.0.3
  - libcusolver-dev=12.0.4.66
  - libcusparse-dev=12.6.3.3
  - libtorch=2.10.0=cuda130*
  - ninja=1.13.2
  - nlohmann_json=3.12.0
  - onednn=3.13.4=omp*
  - openssl=3.6.5
  - spdlog=1.17.0
  - tomlplusplus=3.3.0
  - xxhash=0.8.3
  - zstd=1.5.7
