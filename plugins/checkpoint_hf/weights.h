// Maps the tensors of a Hugging Face model to our weights.
#pragma once

#include <string>
#include <vector>

#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::hf {

constexpr const char* head_weight = "lm_head.weight";

struct Weight {
  std::string theirs;
  /// If there are several, their matrix is these stacked in this order.
  std::vector<std::string> ours;
  /// The shape of each of our weights.
  Shape shape;
  /// GPT-2's layers store [in, out].
  bool is_transposed = false;
  /// GPT-2 has every bias, where our model may lack it.
  bool is_only_theirs = false;

  bool is_plain() const { return ours.size() == 1 && !is_transposed; }
  Shape their_shape() const;
  /// Maps one of our weights into their tensor, which is stored at `path`.
  sdk::TensorMapping mapping(size_t part, const StatePath& path) const;
};

/// Adds our weights that their `array`, which the view's source has, holds.
void add_to_ours(sdk::Rearranged& view, const Weight& weight, const StoredArray& array);

/// How `transformers` names and stores the modules of an architecture.
struct Naming {
  struct Entry {
    sdk::DecoderPart part;
    /// Parts that share a name are stored as one matrix.
    const char* name;
  };

  static const Naming& of(const sdk::DecoderSpec& decoder);
  std::string name_of(const sdk::DecoderModule& module) const;

  /// The prefix of all names but the head's. A model that was saved without a head lacks it.
  std::string body;
  /// GPT-2's linear layers store [inputs, outputs], and they and its norms always have biases.
  bool is_conv1d = false;
  /// These two are empty where the names are ours, which are Llama's.
  std::string layers;
  std::vector<Entry> table;
};

/// The token embeddings come first.
std::vector<Weight> weights_of(const sdk::DecoderSpec& decoder);

}  // namespace trainer::hf
