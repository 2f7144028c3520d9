# What builds and runs the CPU flavour.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache=4.14
  - cli11=2.7.2
  - cmake=4.4.4
  - doctest=2.5.2
  - gxx=14.4.0
  - hdf5=2.2.0=nompi*
  - libboost-headers=1.91.0
  - libcrc32c=1.1.2
  - libtorch=2.14.1=cpu_mkl*
  - libutf8proc=2.11.3
  - libzip=1.12.1
  - lz4-c=1.10.0
  - ninja=1.13.2
  - nlohmann_json=3.12.0
  - onednn=3.13.4=omp*
  - openssl=3.6.5
  - pcre2=10.47
  - simdjson=4.6.11
  - spdlog=1.17.0
  - tomlplusplus=3.3.0
  - xxhash=0.8.3
  - yaml-cpp=0.8.0
  - zlib=1.3.2
  - zstd=1.5.7
