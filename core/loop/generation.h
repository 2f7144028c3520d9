#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "loop/assembly.h"

namespace trainer {

struct Sampling {
  std::string prompt;
  int64_t tokens = 200;
  /// 0 always takes the likeliest token.
  double temperature = 0.8;
  uint64_t seed = 0;
};

/// Gives `write` the prompt and then its continuation, piece by piece, as text that is safe to
/// print. Beyond the sequence length the model sees only the latest tokens.
void generate(const Assembly& assembly, const Sampling& sampling,
              const std::function<void(std::string_view)>& write);

}  // namespace trainer
