// Continues sequences of tokens, one token at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/sampling.h>
#include <trainer/api/tensor/pass.h>

#include "assembly/assembly.h"

namespace trainer {

/// Takes a text piece by piece, in whole characters that are safe to print.
using TextSink = std::function<void(std::string_view)>;

struct Generated {
  /// The ids of the new tokens, and their bytes.
  std::vector<int64_t> ids;
  std::string bytes;
  /// Whether the last new token ends a text, which stopped generation. That token has no bytes.
  bool has_ended = false;
  bool was_interrupted = false;
  /// The prompt's length, and how many of its tokens were in the KV cache already.
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  /// The time until the first new token, and the time from then on.
  double prompt_seconds = 0;
  double later_seconds = 0;
};

/// Throws a Refusal if the model's tokens stand for no text.
const Tokenizer& tokenizer_for_text(const Assembly& assembly);

/// SentencePiece's tokenizers do, so that the first word is spelt like any other.
bool puts_space_before_text(const Tokenizer& tokenizer);

class Generator {
 public:
  struct Request {
    /// It must fit the window.
    std::vector<int64_t> prompt;
    /// The text to write before the new tokens.
    std::string lead_in;
    int64_t most_tokens = 0;
    /// The model sees at most this many of the latest tokens.
    int64_t window = 0;
    /// The position of the first new token among the seed's random numbers.
    int64_t first_draw = 0;
    std::function<bool()> is_interrupted = [] { return false; };
  };

  Generator(const Assembly& assembly, const Sampler& sampler, uint64_t seed, bool ignore_end);

  const Tokenizer& tokenizer() const { return *tokenizer_; }

  /// The KV cache of the last call serves as far as the prompt begins with the same tokens.
  Generated extend(const Request& request, const TextSink& write);

 private:
  void begin_with(const std::vector<int64_t>& prompt);
  /// The first `shared` tokens of the KV cache are still those of the text.
  void keep_cached(int64_t shared);
  void append(int64_t token, int64_t window);
  /// Returns the logits on the host. Call it once for each state of the text.
  at::Tensor next_logits();

  const Assembly* assembly_;
  const Tokenizer* tokenizer_;
  Sampler sampler_;
  uint64_t key_;
  std::vector<int64_t> end_tokens_;
  std::vector<int64_t> tokens_;
  KeyValueCache cache_;
};

}  // namespace trainer
