// Finds and merges the LoRA adapters of a checkpoint that has our names, for converting it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

/// These are appended to a layer's name.
inline constexpr const char* lora_a_suffix = ".lora_A";
inline constexpr const char* lora_b_suffix = ".lora_B";
/// The offsets [width, tokens] of the trained rows of the embeddings or the head.
inline constexpr const char* lora_tokens_suffix = ".lora_tokens";

inline bool is_adapter(const std::string& parameter) {
  return parameter.ends_with(lora_a_suffix) || parameter.ends_with(lora_b_suffix) ||
         parameter.ends_with(lora_tokens_suffix);
}

struct Adapter {
  std::string layer;
  /// [rank, inputs] and [outputs, rank]. For experts, both have one more axis in front.
  StoredArray a;
  StoredArray b;
  double alpha = 1;
  double dropout = 0;

  int64_t rank() const { return b.shape.back(); }
  double scale() const { return alpha / static_cast<double>(rank()); }
};

/// `options` have the run's `transform.*`. Throws Damage if those and the arrays do not agree.
std::vector<Adapter> adapters_in(const CheckpointReader& ours, const OptionValues& options);

/// Whether `modules_to_save` names the layer, or one that is tied to it.
bool is_trained_in_full(const std::string& layer, const OptionValues& options);

/// The ids of `trainable_token_indices`, in the order of their offsets.
std::vector<int64_t> trainable_tokens_in(const OptionValues& options);

/// The names of the transforms in `options`, in their order.
std::vector<std::string> transforms_in(const OptionValues& options);

/// A view of the model alone, in which each adapted weight is fp32 and includes its adapter, and
/// the offsets of its trained tokens. `options` have the run's `transform.*`. If
/// that unties the head, it has both matrices and sets `model.tie_embeddings` in `options` to
/// false.
std::unique_ptr<CheckpointReader> with_adapters_merged(CheckpointReader& ours,
                                                       const std::vector<Adapter>& adapters,
                                                       OptionValues& options);

}  // namespace trainer::sdk
