// The lines of a plugin's stamp that the compiler knows. Host and plugin expand the same macros.
#pragma once

#include <version>

#define TRAINER_STAMP_SECTION ".trainer.stamp"

#ifdef _LIBCPP_VERSION
#define TRAINER_STAMP_LIBRARY "standard_library=libc++\n"
#elif _GLIBCXX_USE_CXX11_ABI
#define TRAINER_STAMP_LIBRARY "standard_library=libstdc++\ncxx11_abi=1\n"
#else
#define TRAINER_STAMP_LIBRARY "standard_library=libstdc++\ncxx11_abi=0\n"
#endif

#ifdef _GLIBCXX_DEBUG
#define TRAINER_STAMP_DEBUG "debug_containers=1\n"
#else
#define TRAINER_STAMP_DEBUG "debug_containers=0\n"
#endif

#define TRAINER_STAMP_TOOLCHAIN \
  TRAINER_STAMP_LIBRARY TRAINER_STAMP_DEBUG "compiler=" __VERSION__ "\n"
