// Generates text from a prompt, one token at a time.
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
  /// The most tokens to generate.
  int64_t tokens = 200;
  /// Whether to continue past the tokens that end a text.
  bool ignore_end = false;
  Sampler sampler;
  uint64_t seed = 0;
};

struct Generated {
  /// The ids of the new tokens.
  std::vector<int64_t> ids;
  /// Whether the last new token ends a text, which stopped generation. That token is not written.
  bool has_ended = false;
  /// Whether the prompt fitted the sequence length, and the text then lost its beginning.
  bool has_outgrown = false;
  /// The time until the first new token, and the time from then on.
  double prompt_seconds = 0;
  double later_seconds = 0;
};

/// Gives `write` the prompt and then its continuation, or in a chat only the answer, piece by
/// piece, as text that is safe to print. Beyond the sequence length the model sees only the latest
/// tokens.
Generated generate(const Assembly& assembly, const Sampling& sampling,
                   const std::function<void(std::string_view)>& write);

}  // namespace trainer
