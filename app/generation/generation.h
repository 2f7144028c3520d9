// Generates text from one prompt.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "assembly/assembly.h"
#include "generation/generator.h"

namespace trainer {

struct Sampling {
  static constexpr int64_t usual_tokens = 200;

  std::string prompt;
  /// The prompt is a user's message, after the `system` one if there is any.
  bool chat = false;
  std::optional<std::string> system;
  /// The most tokens to generate. Without it `generate` takes the usual number, and an answer in a
  /// Conversation may fill the context.
  std::optional<int64_t> tokens;
  /// Whether to continue past the tokens that end a text.
  bool ignore_end = false;
  Sampler sampler;
  uint64_t seed = 0;
  /// If not empty, a file of prompts takes the place of `prompt`. So many are under way at a time.
  std::string prompts_file;
  int64_t batch_size = 32;
};

std::vector<int64_t> encode_prompt(const Tokenizer& tokenizer, const Sampling& sampling);

/// Gives `write` the prompt and then its continuation, or in a chat only the answer, and then a
/// newline. A prompt beyond the sequence length is refused. Of a text that outgrows that length the
/// model sees the latest tokens, and no more than `trained_length` if the prompt fits into those.
Generated generate(const Assembly& assembly, const Sampling& sampling, const TextSink& write,
                   std::optional<int64_t> trained_length = std::nullopt);

}  // namespace trainer
