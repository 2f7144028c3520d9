# ./dev package builds this. The versions are those of environment/cpu.yml, which the tests use.
package:
  name: trainer
  version: ${{ env.get("TRAINER_VERSION") }}

source:
  path: ..

build:
  script:
    env:
      CMAKE_BUILD_PARALLEL_LEVEL: ${{ env.get("CMAKE_BUILD_PARALLEL_LEVEL") }}
    content:
      - cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_INSTALL_PREFIX="$PREFIX"
        -DTRAINER_BUILD_TESTS=OFF
      - cmake --build build --target trainer
      - cmake --install build

requirements:
  build:
    - cmake
    - gxx_linux-64 14.*
    - ninja
    - sysroot_linux-64 2.28.*
  host:
    - aws-sdk-cpp 1.11.833.*
    - cli11 2.7.2.*
    - hdf5 2.1.0.* nompi*
    - libboost-headers 1.91.0.*
    - libcrc32c 1.1.2.*
    - libcurl 8.23.0.*
    - libiconv 1.18.*
    - libparquet 23.0.1.* *cpu
    - libsentencepiece 0.2.1.*
    - libtorch 2.14.1.* cpu_mkl*
    - libutf8proc 2.11.3.*
    - libzip 1.12.1.*
    - llama.cpp 9222.* cpu*
    - lz4-c 1.10.0.*
    - nlohmann_json 3.12.0.*
    - onednn 3.13.4.* omp*
    - openssl 3.6.5.*
    - pcre2 10.47.*
    - simdjson 4.6.11.*
    - spdlog 1.17.0.*
    - tomlplusplus 3.3.0.*
    - xxhash 0.8.3.*
    - yaml-cpp 0.8.0.*
    - zlib 1.3.2.*
    - zstd 1.5.7.*
  run:
    # A plugin's stamp must name the very version that the program was built with.
    - libtorch 2.14.1.* cpu_mkl*
    - onednn 3.13.* omp*
    - llama.cpp 9222.* cpu*

tests:
  - script:
      - trainer --version
      - trainer --run.steps=10
      - trainer plugins test "$PREFIX/lib/trainer/plugins/checkpoint_mdl.so" mdl

about:
  summary: Trains language models from one native program
