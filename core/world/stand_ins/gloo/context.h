// LibTorch ships no Gloo headers, yet ProcessGroupGloo.hpp includes five. These declare just what
// lets that header compile; nothing here is ever constructed or called by our code.
#pragma once

#include <chrono>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);  // NOLINT(readability-identifier-naming)
};

}  // namespace gloo
