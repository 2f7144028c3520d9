// Each file that calls std::format would compile all of its machinery, which takes three seconds.
// This leaves that to format_once.cpp. It names libstdc++'s internals, so it is for one release.
#pragma once

#include <format>

#if _GLIBCXX_RELEASE == 14 && !defined(__clang__)
#define TRAINER_FORMAT_MACHINERY                                                  \
  std::__format::_Sink_iter<char> std::__format::__do_vformat_to(                 \
      std::__format::_Sink_iter<char>, std::string_view, const std::format_args&, \
      const std::locale*)
extern template __attribute__((noinline)) TRAINER_FORMAT_MACHINERY;
#endif
