// The one description of the built-in decoder: its sizes, its features and its weights.
//
// The model and the checkpoint formats all get it from the same options of `[model]`. An importer
// writes those options. An exporter lists the ones that it can store, and `for_export` refuses the
// others, so a new feature is refused by each format until that format lists it.
#pragma once

#include <algorithm>
#include <array>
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
  // Latent attention has these before `query`, and no `key` or `value`.
  query_down,
  query_latent_norm,
  key_value_down,
  key_value_latent_norm,
  key_value_up,
  query,
  key,
  value,
  query_norm,
  key_norm,
  sinks,
  attention_output,
  // A gated delta layer has these in place of all those of attention.
  delta_query,
  delta_key,
  delta_value,
  delta_gate,
  delta_beta,
  delta_step,
  delta_query_convolution,
  delta_key_convolution,
  delta_value_convolution,
  delta_log_rate,
  delta_step_bias,
  delta_norm,
  delta_output,
  norm_after_attention,
  norm_before_mlp,
  router,
  choice_bias,
  expert_gate,
  expert_up,
  expert_down,
  shared_expert_gate,
  // Beside experts, these three are the shared ones.
  mlp_gate,
  mlp_up,
  mlp_down,
  norm_after_mlp,
  final_norm,
  head,
};

/// An embedding, a norm or a linear layer. Its parameters are `NAME.weight` and `NAME.bias`.
struct DecoderModule {
  DecoderPart part = DecoderPart::token_embedding;
  std::optional<int64_t> layer;
  std::string name;
  /// The weight's shape; [outputs, inputs] for a linear layer, and [experts, outputs, inputs] for
  /// experts. A bias lacks the inputs.
  Shape shape;
  bool has_bias = false;
  /// It has no weight of its own, and uses the token embedding's.
  bool is_tied = false;
  /// It is one parameter, called just `NAME`.
  bool is_bare = false;

  std::string weight_name() const { return is_bare ? name : name + ".weight"; }
  bool is_experts() const {
    return part >= DecoderPart::expert_gate && part <= DecoderPart::expert_down;
  }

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

/// The fields are the options of `[model.rope_scaling]`. Those that its type does not use keep
/// these values.
struct RopeScaling {
  /// What multiplies the cosines and sines unless `attention_factor` is stated.
  double usual_attention_factor() const;
  /// What a pair's frequency becomes under the type "llama3".
  double slowed_by_llama3(double frequency) const;

  bool operator==(const RopeScaling&) const = default;

  /// "linear", "llama3", "yarn" or "longrope".
  std::string type;
  double factor = 1;
  double low_freq_factor = 0;
  double high_freq_factor = 0;
  int64_t original_max_positions = 0;
  double attention_factor = 1;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  double query_beta = 0;
  std::vector<double> short_factor;
  std::vector<double> long_factor;
};

/// How the tokens of a layer meet.
enum class LayerType { full_attention, sliding_attention, linear_attention };
/// The words of `model.layer_types`, in that order.
inline constexpr std::array<std::string_view, 3> layer_type_names{
    "full_attention", "sliding_attention", "linear_attention"};

/// Which side of each branch has a norm.
enum class NormPlacement { before, after, both };
enum class QkNorm { none, each_head, all_heads };

/// The sizes of the gated delta layers.
struct DeltaSizes {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t convolution_width = 0;

  bool operator==(const DeltaSizes&) const = default;
};

/// Multi-head latent attention, whose keys and values come from one narrow vector of each token.
struct LatentAttention {
  /// 0 for ordinary attention.
  int64_t key_value_rank = 0;
  /// 0 if the queries come straight from the residual stream.
  int64_t query_rank = 0;
  int64_t value_dim = 0;
  /// The channels that rotate together are neighbours, and not in the two halves.
  bool interleaves_pairs = false;

  bool operator==(const LatentAttention&) const = default;
};

/// A mixture of experts, which takes the place of the MLP.
struct Mixture {
  /// 0 for a dense model.
  int64_t experts = 0;
  int64_t active = 0;
  int64_t width = 0;
  /// That of all the shared experts together, which are one MLP; 0 for none.
  int64_t shared_width = 0;
  bool has_shared_gate = false;
  /// Each expert's score is a sigmoid, and not its share of a softmax.
  bool has_sigmoid_scores = false;
  /// A bias counts in the choice of experts, and not in their gates.
  bool has_choice_bias = false;
  /// The experts are in so many groups, and a token chooses only from its best.
  int64_t groups = 1;
  int64_t active_groups = 1;
  /// A token's gates are divided by their sum, and then multiplied by the scale.
  bool normalizes = false;
  double gate_scale = 1;
  /// If not 0, the experts have gpt-oss's activation, which clamps to this.
  double swiglu_limit = 0;
  /// Which layers have it, as the shortest pattern that repeats.
  std::vector<bool> layers{false};

  bool operator==(const Mixture&) const = default;
};

/// The shortest list that gives `items` when it is repeated.
template <class List>
List shortest_pattern(List items) {
  size_t period = 1;
  while (period < items.size() && !std::equal(items.begin() + period, items.end(), items.begin())) {
    ++period;
  }
  items.resize(std::min(period, items.size()));
  return items;
}

/// The constants by which the forward pass multiplies. A format may fold them into the weights.
struct Multipliers {
  /// Applies to the sum of the token and the position embeddings.
  double embeddings = 1;
  double logits = 1;
  /// Replaces 1 / sqrt(head_dim) in attention.
  std::optional<double> scores;
  /// Applies to each branch as it is added to the residual stream.
  double residuals = 1;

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

  LayerType type_of(int64_t layer) const { return layer_types[layer % layer_types.size()]; }
  bool has_layer(LayerType type) const { return std::ranges::count(layer_types, type) > 0; }
  bool rotates_in(int64_t layer) const {
    return arch.rotary && rope_layers[layer % rope_layers.size()];
  }
  bool has_experts_in(int64_t layer) const { return mixture.layers[layer % mixture.layers.size()]; }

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
  QkNorm qk_norm = QkNorm::none;
  std::optional<int64_t> sliding_window;
  /// A word of `model.activation`.
  std::string activation;
  double norm_eps = 0;
  double rope_theta = 0;
  std::optional<RopeScaling> rope_scaling;
  Multipliers multipliers;

  /// These two are the shortest patterns that repeat through the layers.
  std::vector<LayerType> layer_types{LayerType::full_attention};
  std::vector<bool> rope_layers{true};
  /// The channels of each head that rotate.
  int64_t rope_dim = 0;
  /// The layers with a window have this base, and no scaling.
  std::optional<double> rope_sliding_theta;
  /// 0 for none.
  double score_softcap = 0;
  double logit_softcap = 0;
  bool attention_sinks = false;
  /// The projection of the queries gives each head a gate for its output too.
  bool attention_gate = false;
  NormPlacement norm_placement = NormPlacement::before;
  bool norm_plus_one = false;
  /// It changes only how formats store the weights.
  bool fused_weights = false;
  DeltaSizes delta;
  LatentAttention latent;
  Mixture mixture;
};

}  // namespace trainer::sdk
