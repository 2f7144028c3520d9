// The one description of the built-in decoder: its sizes, its features and its weights.
//
// The model and the checkpoint formats all get it from the same options of `[model]`. An importer
// writes those options. An exporter lists the ones that it can store, and `for_export` refuses the
// others, so a new feature is refused by each format until that format lists it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/api/error.h>
#include <trainer/api/options.h>

namespace trainer::sdk {

/// The features that `model.arch` selects.
struct Architecture {
  enum class Norm { layer, rms };

  /// Throws a Refusal if there is no preset of that name.
  static const Architecture& named(std::string_view name);

  std::string_view name;
  Norm norm = Norm::layer;
  /// Otherwise the positions are learned embeddings.
  bool rotary = false;
  bool gated_mlp = false;
  /// The defaults of `model.bias` and `model.activation`.
  bool default_bias = false;
  std::string_view default_activation;

  bool operator==(const Architecture&) const = default;
};

/// What a module does and where it is placed, in the order in which the model declares its weights.
enum class DecoderPart {
  token_embedding,
  position_embedding,
  norm_before_attention,
  query,
  key,
  value,
  query_norm,
  key_norm,
  attention_output,
  norm_before_mlp,
  mlp_gate,
  mlp_up,
  mlp_down,
  final_norm,
  head,
};

/// An embedding, a norm or a linear layer. Its parameters are `NAME.weight` and `NAME.bias`.
struct DecoderModule {
  DecoderPart part = DecoderPart::token_embedding;
  std::optional<int64_t> layer;
  std::string name;
  /// The weight's shape; [outputs, inputs] for a linear layer. A bias has the first extent.
  Shape shape;
  bool has_bias = false;
  /// It has no weight of its own, and uses the token embedding's.
  bool is_tied = false;

  /// Finds this module in a format's table, whose entries have a field `part`, or refuses it.
  template <class Table>
  const auto& entry_in(const Table& table) const {
    const auto found = std::ranges::find(table, part, &Table::value_type::part);
    if (found == table.end()) {
      throw Refusal("this layout has no place for the decoder's " + name);
    }
    return *found;
  }
};

using DecoderModules = std::map<DecoderPart, DecoderModule>;

struct RopeScaling {
  /// "linear" or "llama3"; only the latter uses the last three fields.
  std::string type;
  double factor = 1;
  double low_freq_factor = 0;
  double high_freq_factor = 0;
  int64_t original_max_positions = 0;

  bool operator==(const RopeScaling&) const = default;
};

/// The constants by which the forward pass multiplies. A format may fold them into the weights.
struct Multipliers {
  /// Applies to the sum of the token and the position embeddings.
  double embeddings = 1;
  double logits = 1;
  /// Replaces 1 / sqrt(head_dim) in attention.
  std::optional<double> scores;

  bool operator==(const Multipliers&) const = default;
};

struct DecoderSpec {
  // Far above any real model, and low enough that no count of elements or bytes overflows.
  static constexpr int64_t largest_count = 1 << 12;
  static constexpr int64_t largest_extent = 1 << 22;

  /// Declares the options that decide what the decoder computes, but not those of its training.
  static void declare_options(Options& options);
  /// Checks those options and derives their defaults. The caller settles `arch` and the sizes.
  static DecoderSpec resolve(Options& options);
  /// The same, for the unchecked values that a file gives. `origin` names the file in a Refusal.
  static DecoderSpec from_options(const OptionValues& values, const std::string& origin);
  /// The same for a checkpoint that is exported, but also throws a Refusal that begins with
  /// `trouble` if the decoder uses a feature that is not among `supported`. That is a list, divided
  /// by spaces, of `NAME=VALUE` for one value of an option, or `NAME` for any number or boolean.
  static DecoderSpec for_export(const OptionValues& values, std::string_view supported,
                                std::string_view trouble);

  /// The attention, the MLP and the norms of one layer.
  DecoderModules layer_modules(int64_t layer) const;
  /// The embeddings, the final norm and the head.
  DecoderModules outer_modules() const;
  /// All of them, in the order in which the model declares them.
  std::vector<DecoderModule> modules() const;

  bool operator==(const DecoderSpec&) const = default;

  Architecture arch;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t mlp_width = 0;
  int64_t vocab_size = 0;
  std::optional<int64_t> max_positions;

  bool qkv_bias = false;
  /// In the other linear layers but the head, and in LayerNorms.
  bool other_biases = false;
  bool tie_embeddings = false;
  bool qk_norm = false;
  std::optional<int64_t> sliding_window;
  /// A word of `model.activation`.
  std::string activation;
  double norm_eps = 0;
  double rope_theta = 0;
  std::optional<RopeScaling> rope_scaling;
  Multipliers multipliers;
};

}  // namespace trainer::sdk
