// Maps the tensors of a Hugging Face model to our weights.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/model/decoder_spec.h>

#include "families.h"

namespace trainer::hf {

struct Weight {
  struct Part {
    std::string name;
    Shape shape;
  };

  std::string theirs;
  /// Our weights. If there are several, their tensor is these stacked in this order.
  std::vector<Part> ours;
  /// GPT-2's layers store [in, out].
  bool is_transposed = false;
  /// GPT-2 has every bias, where our model may lack it.
  bool is_only_theirs = false;
  /// The axis along which ours are stacked.
  size_t axis = 0;
  /// If set, their tensor is only this expert's matrix in our weight.
  std::optional<int64_t> expert;

  bool is_plain() const { return ours.size() == 1 && !is_transposed && !expert; }
  Shape their_shape() const;
  /// Maps one of our weights into their tensor, which is stored at `path`.
  sdk::TensorMapping mapping(size_t part, const StatePath& path) const;
};

/// Adds our weights that their `array`, which the view's source has, holds. It is not for a single
/// expert.
void add_to_ours(sdk::Rearranged& view, const Weight& weight, const StoredArray& array);

/// How `transformers` names and stores the modules of a model.
struct Naming {
  /// The names that its class has in memory, and so in an adapter.
  static Naming of(const Json& config);
  /// The same with the prefixes of these tensors, after `skipped`. Where a multimodal model's files
  /// have the language model depends on the release that saved them.
  Naming as_in(const std::vector<StoredArray>& tensors, std::string_view skipped = "") const;

  std::string name_of(const sdk::DecoderModule& module) const;
  std::string head_weight() const { return head + ".weight"; }
  /// Whether a tensor belongs to a part that we do not train, such as a vision tower.
  bool is_carried(const std::string& tensor) const;

  /// The prefix of all names but the head's. A model that was saved without a head lacks it.
  std::string body = "model.";
  std::string head = "lm_head";
  std::string layers = "layers";
  /// All other modules have our names.
  std::vector<Rename> renames;
  /// GPT-2's linear layers store [inputs, outputs], and they and its norms always have biases.
  bool is_conv1d = false;
  bool is_multimodal = false;
  /// The experts of a layer are the two tensors `gate_up_proj` and `down_proj`, as in the memory of
  /// `transformers` 5. Otherwise each has its own three.
  bool stacks_experts = false;
  std::string shared_experts = "shared_expert";
};

/// The token embeddings come first, and the single experts of one of our weights are in order.
std::vector<Weight> weights_of(const sdk::DecoderSpec& decoder, const Naming& naming);

}  // namespace trainer::hf
