// Which of Hugging Face's tensors is which of our weights.
#pragma once

#include <string>
#include <vector>

#include <trainer/sdk/checkpoint/rearranged.h>

#include "decoder.h"

namespace trainer::hf {

constexpr const char* head_weight = "lm_head.weight";

struct Weight {
  std::string theirs;
  /// Several are its parts, in their order.
  std::vector<std::string> ours;
  /// Of each of ours.
  Shape shape;
  /// GPT-2's layers store [in, out].
  bool is_transposed = false;
  /// GPT-2 has every bias, where our model may lack it.
  bool is_only_theirs = false;

  bool is_plain() const { return ours.size() == 1 && !is_transposed; }
  Shape their_shape() const;
  /// From one of ours into theirs, which is stored at `path`.
  sdk::Link link(size_t part, const StatePath& path) const;
};

/// What begins the names of all but the head, unless the model was saved without one.
std::string body_prefix(const Decoder& decoder);

/// The token embeddings come first.
std::vector<Weight> weights_of(const Decoder& decoder);

}  // namespace trainer::hf
