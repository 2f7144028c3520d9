#!/usr/bin/env bash
# gather.sh ENVIRONMENT: copies the small libraries from a conda environment into .gathered/, a CMake
# prefix that works from any path and with GCC 13.
set -euo pipefail

root=$(realpath "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../..")
readonly root
readonly gathered=$root/.gathered
readonly partial=$root/build/gathering

# Links are followed, since not every way of carrying a folder keeps them.
take() {
  cp --recursive --dereference --parents --target-directory="$partial" -- "$@"
}

# All of Boost is 200 MB, so the preprocessor says which headers the sources reach.
boost_headers() {
  git -C "$root" grep --untracked -hE '^#include <boost/' -- '*.cpp' '*.h' |
    bin/g++ -std=c++20 -DBOOST_DLL_USE_STD_FS -M -x c++ - |
    grep -oE 'include/boost/[^ ]+' | sort -u
}

rm -rf "$partial"
mkdir -p "$partial"
cd "$1"

take include/CLI share/cmake/CLI11
take include/doctest lib/cmake/doctest
take include/nlohmann share/cmake/nlohmann_json
take include/toml++ lib/cmake/tomlplusplus
take include/crc32c lib/libcrc32c.so{,.1}
take include/openssl lib/lib{crypto,ssl}.so{,.3}
take include/pcre2.h lib/libpcre2-8.so{,.0}
take include/simdjson.h lib/libsimdjson.so{,.33}
take include/utf8proc.h lib/libutf8proc.so{,.3}
take include/yaml-cpp lib/libyaml-cpp.so{,.0.8}
take include/z{conf,lib}.h lib/libz.so{,.1}
take include/xxhash.h lib/libxxhash.so{,.0}
take include/zip{,conf}.h lib/libzip.so{,.5} lib/libbz2.so.1.0 # It also needs libz and libcrypto.
take include/zstd{,_errors}.h lib/libzstd.so{,.1}

take include/spdlog
install -D -m 644 -t "$partial/lib/cmake/spdlog" "$root/tests/gpu/spdlogConfig.cmake"

take include/boost/config # Another compiler picks other files of it.
mapfile -t headers < <(boost_headers)
wait $!
take "${headers[@]}"

rm -rf "$gathered"
mv "$partial" "$gathered"
echo "gpu-check: carry .gathered/ ($(du -sh "$gathered" | cut -f1)) along with the sources"
