#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "assembly/assembly.h"
#include "generation/sampler.h"

namespace trainer {

struct Sampling {
  std::string prompt;
  /// The prompt is a user's message, after the `system` one if there is any.
  bool chat = false;
  std::optional<std::string> system;
  /// At most.
  int64_t tokens = 200;
  /// Goes on past the tokens that end a text.
  bool ignore_end = false;
  Sampler sampler;
  uint64_t seed = 0;
};

struct Generated {
  /// The new ones.
  std::vector<int64_t> ids;
  /// Whether it stopped because the last of them ends a text. That one is not written.
  bool has_ended = false;
  /// Whether the prompt fitted the sequence length, and the text then lost its beginning.
  bool has_outgrown = false;
  /// Until the first of them, and from then on.
  double prompt_seconds = 0;
  double later_seconds = 0;
};

/// Gives `write` the prompt and then its continuation, or in a chat only the answer, piece by
/// piece, as text that is safe to print. Beyond the sequence length the model sees only the latest
/// tokens.
Generated generate(const Assembly& assembly, const Sampling& sampling,
                   const std::function<void(std::string_view)>& write);

}  // namespace trainer
