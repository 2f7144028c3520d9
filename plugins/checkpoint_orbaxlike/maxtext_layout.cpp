#include "maxtext_layout.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/layout_options.h>

#include "maxtext_weights.h"
#include "tree_metadata.h"

namespace trainer::orbax::maxtext {
namespace {

constexpr const char* cannot_export = "the checkpoint cannot be written in MaxText's layout";
constexpr const char* pairs_option = "maxtext.rotates_pairs";
constexpr const char* logits_option = "maxtext.scales_logits";

/// MaxText's configuration can state these, except for the scales, which are folded into weights.
constexpr std::string_view supported_features =
    "arch=llama max_positions bias=false tie_embeddings norm_eps activation=gelu "
    "activation=gelu_tanh activation=relu activation=silu rope_theta rope_scaling.type=linear "
    "rope_scaling.type=llama3 rope_scaling.factor rope_scaling.low_freq_factor "
    "rope_scaling.high_freq_factor rope_scaling.original_max_positions score_scale logit_scale "
    "fused_weights "
    "mup.scale_qk_dot_by_d=false";

StatePath operator+(StatePath path, const StatePath& more) {
  path.insert(path.end(), more.begin(), more.end());
  return path;
}

/// The arrays of a checkpoint, and which of them a translation has used.
class Inventory {
 public:
  /// `trouble` begins each refusal.
  Inventory(const std::vector<StoredArray>& arrays, std::string trouble)
      : trouble_(std::move(trouble)) {
    for (const StoredArray& array : arrays) {
      arrays_[array.path] = &array;
    }
  }

  bool has(const StatePath& path) const { return arrays_.contains(path); }

  const StoredArray& at(const StatePath& path) const {
    if (!has(path)) {
      refuse("it has no " + describe(path));
    }
    return *arrays_.at(path);
  }

  const StoredArray& use(const StatePath& path, const Shape& shape) {
    const StoredArray& array = at(path);
    if (array.shape != shape || !sdk::is_real(array.dtype)) {
      refuse(std::format("{} is {} {}, where floats of the shape {} belong", describe(path),
                         name_of(array.dtype), describe(array.shape), describe(shape)));
    }
    used_.insert(path);
    return array;
  }

  std::vector<StoredArray> unused() const {
    std::vector<StoredArray> left;
    for (const auto& [path, array] : arrays_) {
      if (!used_.contains(path)) {
        left.push_back(*array);
      }
    }
    return left;
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    throw Refusal(
        std::format("{}: {}. That layout is known for Llamas with no biases (model.arch = llama)",
                    trouble_, cause));
  }

 private:
  std::string trouble_;
  std::map<StatePath, const StoredArray*> arrays_;
  std::set<StatePath> used_;
};

const StatePath embedding{"token_embedder", "embedding"};

/// A checkpoint of the weights alone may have one `params` less.
std::optional<StatePath> root_of_weights(const std::vector<StoredArray>& arrays) {
  for (const StatePath& root : {StatePath{"params", "params"}, StatePath{"params"}}) {
    if (std::ranges::count(arrays, root + embedding, &StoredArray::path) > 0) {
      return root;
    }
  }
  return std::nullopt;
}

/// One of MaxText's optimizers.
struct Rule {
  const char* name;
  /// optax's adamw is a chain, and MaxText's adam_pax is not.
  StatePath state;
  const char* mean;
  const char* square;

  std::vector<Family> moments() const {
    return {{{"optimizer", mean}, state + StatePath{"mu", "params"}, -1},
            {{"optimizer", square}, state + StatePath{"nu", "params"}, -2}};
  }
};

const std::array<Rule, 2> optax_rules{
    {{"adamw", {"opt_state", "0"}, "exp_avg", "exp_avg_sq"},
     {"adam_pax", {"opt_state"}, "corrected_avg", "corrected_avg_sq"}}};

/// Gives the view the optimizer's name and counts, and returns its moments.
std::vector<Family> take_optimizer(CheckpointReader& theirs, sdk::Rearranged& view) {
  const auto count_under = [&](const StatePath& state) {
    return sdk::read_count(theirs, state + StatePath{"count"});
  };
  const auto is_rule = [&](const char* name, const StatePath& state, const StatePath& schedule) {
    const std::optional<int64_t> count = count_under(state);
    if (count) {
      view.scalars()[{"optimizer", "num_updates"}] = *count;
      view.scalars()[{"scheduler", "position"}] = count_under(schedule).value_or(*count);
      view.facts().options["optimizer.name"] = name;
    }
    return count.has_value();
  };
  for (const Rule& rule : optax_rules) {
    if (is_rule(rule.name, rule.state, {"opt_state", "2"})) {
      return rule.moments();
    }
  }
  const auto part_of_muon = [](const char* part, const char* place) {
    return StatePath{"opt_state", "inner_states", part, "inner_state", place};
  };
  if (is_rule("muon", part_of_muon("muon", "0"), part_of_muon("adam", "2"))) {
    std::vector<Family> moments =
        Rule{"", part_of_muon("adam", "0"), "exp_avg", "exp_avg_sq"}.moments();
    moments.push_back({{"optimizer", "momentum_buffer"},
                       part_of_muon("muon", "0") + StatePath{"mu", "params"},
                       -1});
    return moments;
  }
  if (std::ranges::any_of(theirs.arrays(), [](const StoredArray& array) {
        return array.path.front() == "opt_state" && !array.shape.empty();
      })) {
    view.facts().caveats["optimizer"] =
        "only the states of adamw, adam_pax, muon and sgd are known";
  } else {
    is_rule("sgd", {"opt_state", "1"}, {"opt_state", "1"});
  }
  return {};
}

/// What MaxText multiplies the logits by.
double logit_scale_of(const sdk::DecoderSpec& spec, const MaxTextConventions& conventions) {
  return spec.tie_embeddings && conventions.scales_logits.value_or(true) ? 1 / std::sqrt(spec.width)
                                                                         : 1;
}

StatePath query_in(const StatePath& root, const std::string& layer) {
  return root + StatePath{"decoder", layer, "self_attention", "query", "kernel"};
}

/// The options that the shapes of MaxText's arrays show.
OptionValues measure(const Inventory& theirs, const StatePath& root, bool scanned) {
  const std::string first = scanned ? "layers" : "layers_0";
  const auto from_end = [&](const StatePath& path, size_t place) {
    const Shape& shape = theirs.at(path).shape;
    return place <= shape.size() ? shape[shape.size() - place] : 0;
  };
  int64_t layers = scanned ? from_end(query_in(root, first), 3) : 0;
  while (!scanned && theirs.has(query_in(root, std::format("layers_{}", layers)))) {
    ++layers;
  }
  const StatePath layer = root + StatePath{"decoder", first};
  return {
      {"model.arch", "llama"},
      {"model.layers", layers},
      {"model.vocab_size", from_end(root + embedding, 2)},
      {"model.width", from_end(root + embedding, 1)},
      {"model.heads", from_end(query_in(root, first), 2)},
      {"model.head_dim", from_end(query_in(root, first), 1)},
      {"model.kv_heads", from_end(layer + StatePath{"self_attention", "key", "kernel"}, 2)},
      {"model.mlp_width", from_end(layer + StatePath{"mlp", "wi_0", "kernel"}, 1)},
      {"model.bias", false},
      {"model.tie_embeddings", !theirs.has(root + StatePath{"decoder", "logits_dense", "kernel"})}};
}

void take_conventions(std::map<std::string, Value>& options, MaxTextConventions& conventions) {
  for (const auto& [key, field] : {std::pair(pairs_option, &conventions.rotates_pairs),
                                   std::pair(logits_option, &conventions.scales_logits)}) {
    if (const auto recorded = options.extract(key)) {
      *field = recorded.mapped() == Value(true);
    }
  }
}

/// Adds the options that the user has stated and the shapes do not show, so that a copy records
/// them.
void take_untold_options(OptionValues& options, const OptionValues& stated) {
  for (const auto& [key, value] : stated) {
    if (key.starts_with("model.rope_") || key == "model.norm_eps" || key == "model.activation") {
      options.emplace(key, value);
    }
  }
}

/// The weights fit either rotary order, and the wrong one ruins the model, so it is never guessed.
bool rotates_pairs(const MaxTextConventions& conventions, const OptionValues& options,
                   const std::filesystem::path& folder) {
  if (conventions.rotates_pairs) {
    return *conventions.rotates_pairs;
  }
  // MaxText has that scaling only with pairs.
  if (sdk::value_at(options, "model.rope_scaling.type") == Value("llama3")) {
    return true;
  }
  throw Refusal(std::format(
      "{} is MaxText's, and does not tell how its model rotates queries and keys. `trainer config "
      "import` takes that from the run's configuration. Or state --checkpoint.maxtext.rotary=pairs "
      "for Llama 3.1 and later, and halves for Llama 2, Llama 3 and Mistral, along with "
      "model.rope_theta and model.rope_scaling unless they are 10000 and none. For a run that does "
      "not save as Orbax, state them to `trainer ckpt convert --layout=trainer` first",
      folder.string()));
}

int32_t count_in(const CheckpointReader& ours, const StatePath& path) {
  const Value value = sdk::value_at(ours.scalars(), path);
  const int64_t count = value.holds<int64_t>() ? value.integer() : 0;
  if (count > std::numeric_limits<int32_t>::max()) {
    throw Refusal(std::format("{} is {}, more than MaxText can count", describe(path), count));
  }
  return static_cast<int32_t>(count);
}

sdk::DecoderSpec spec_to_export(const OptionValues& options, const Inventory& ours,
                                bool checks_scaling) {
  if (sdk::value_at(options, "model.arch") != Value("llama")) {
    ours.refuse("its model is no Llama");
  }
  auto spec = sdk::DecoderSpec::for_export(options, supported_features, cannot_export);
  for (const auto& [name, fixed] : llama3_scaling) {
    const std::string key = std::string("model.rope_scaling.") + name;
    if (checks_scaling && spec.rope_scaling && spec.rope_scaling->type == "llama3" &&
        options.at(key).real() != fixed) {
      ours.refuse(std::format(
          "{} is {}, where MaxText always takes {}, so the model would compute otherwise there. To "
          "accept that, add --checkpoint.maxtext.check_scaling=false",
          key, options.at(key).real(), fixed));
    }
  }
  return spec;
}

void add_theirs(sdk::Rearranged& view, Inventory& ours, const StoredDecoder& decoder,
                const Family& family) {
  std::map<StatePath, std::vector<sdk::TensorMapping>> by_array;
  for (sdk::TensorMapping& mapping : mappings_of(decoder, family)) {
    ours.use(mapping.from.path, mapping.box_in(mapping.from).extent);
    by_array[mapping.to.path].push_back(std::move(mapping));
  }
  for (const auto& [path, mappings] : by_array) {
    view.add(
        {path, ours.at(mappings.front().from.path).dtype, their_shape(mappings.front(), decoder)},
        mappings);
  }
}

void add_their_optimizer(sdk::Rearranged& view, const CheckpointReader& ours, Inventory& inventory,
                         const StoredDecoder& decoder) {
  const auto add_count = [&](const StatePath& theirs, const StatePath& our_path) {
    view.add_number(theirs + StatePath{"count"}, DType::int32, count_in(ours, our_path));
  };
  CheckpointFacts& facts = view.facts();
  const Value name = sdk::value_at(facts.options, "optimizer.name");
  const auto* rule = std::ranges::find_if(optax_rules, [&](const Rule& one) {
    return (name.empty() || name == Value(one.name)) &&
           inventory.has({"optimizer", one.square, "embed_tokens.weight"});
  });
  facts.empty_leaves.clear();
  facts.lists.clear();
  if (rule != optax_rules.end()) {
    for (const Family& moment : rule->moments()) {
      add_theirs(view, inventory, decoder, moment);
    }
    add_count(rule->state, {"optimizer", "num_updates"});
  }
  if (rule == optax_rules.begin()) {
    add_count({"opt_state", "2"}, {"scheduler", "position"});
    facts.empty_leaves = {{{"opt_state", "1"}, "None"}};
    facts.lists = {{"opt_state"}};
  } else if (name == Value("sgd") && ours.scalars().contains({"scheduler", "position"})) {
    add_count({"opt_state", "1"}, {"scheduler", "position"});
    facts.empty_leaves = {{{"opt_state", "0"}, "None"}};
    facts.lists = {{"opt_state"}};
  } else if (rule == optax_rules.end()) {
    facts.empty_leaves = {{{"opt_state"}, "Dict"}};
  }
}

}  // namespace

bool is_layout_of(const std::vector<StoredArray>& arrays) {
  return root_of_weights(arrays).has_value();
}

std::unique_ptr<CheckpointReader> to_ours(CheckpointReader& theirs,
                                          const std::filesystem::path& folder,
                                          MaxTextConventions assumed, const OptionValues& stated) {
  Inventory inventory(theirs.arrays(), folder.string() + " cannot be read in MaxText's layout");
  const StatePath root = root_of_weights(theirs.arrays()).value();
  const bool scanned = inventory.has(query_in(root, "layers"));
  const OptionValues measured = measure(inventory, root, scanned);
  StoredDecoder decoder{sdk::DecoderSpec::from_options(measured, folder.string()), scanned};
  auto view = std::make_unique<sdk::Rearranged>(theirs);
  CheckpointFacts& facts = view->facts();
  take_conventions(facts.options, assumed);
  take_untold_options(facts.options, stated);
  decoder.rotates_pairs = rotates_pairs(assumed, facts.options, folder);

  view->scalars() = {{{"step"}, facts.step.value_or(0)}};
  if (facts.step > 0) {
    view->scalars()[{"scheduler", "position"}] = *facts.step;
    facts.caveats["data"] = "MaxText reads its sequences in an order that trainer lacks";
  }
  const auto add = [&](const sdk::TensorMapping& mapping) {
    inventory.use(mapping.to.path, their_shape(mapping, decoder));
    view->add({mapping.from.path, DType::float32, mapping.box_in(mapping.from).extent},
              {mapping.reversed()});
  };
  std::ranges::for_each(mappings_of(decoder, {{"model"}, root}), add);
  for (const Family& family : take_optimizer(theirs, *view)) {
    for (const sdk::TensorMapping& mapping : mappings_of(decoder, family)) {
      // Muon has each moment only for some of the weights.
      if (inventory.has(mapping.to.path)) {
        add(mapping);
      }
    }
  }
  // What has no place in a Llama stays visible, so that a strict load refuses to drop it.
  for (const StoredArray& array : inventory.unused()) {
    const bool is_weight = array.path.front() == "params";
    if (!array.shape.empty() && array.path.back() != "ns_coeffs" &&
        (is_weight || !facts.caveats.contains("optimizer"))) {
      view->add_copy(array, {is_weight ? "model" : "optimizer", leaf_name(array.path)},
                     array.dtype);
    }
  }

  for (const auto& [key, value] : measured) {
    facts.options[key] = value;
  }
  // MaxText does not scale attention scores. Folding that into the weights would change Adam's
  // steps.
  facts.options["model.score_scale"] = 1.0;
  facts.options.erase("model.logit_scale");
  if (const double scale = logit_scale_of(decoder.spec, assumed); scale != 1) {
    facts.options["model.logit_scale"] = scale;
  }
  facts.layout.clear();
  facts.empty_leaves.clear();
  facts.lists.clear();
  return view;
}

std::unique_ptr<CheckpointReader> from_ours(CheckpointReader& ours, bool scanned,
                                            MaxTextConventions conventions) {
  Inventory inventory(ours.arrays(), cannot_export);
  StoredDecoder decoder{spec_to_export(ours.facts().options, inventory, conventions.checks_scaling),
                        scanned};
  const sdk::DecoderSpec& spec = decoder.spec;
  const auto option = [&](const std::string& key) {
    return sdk::value_at(ours.facts().options, key);
  };
  // An imported run records its conventions, and MaxText has the scaling llama3 only with pairs.
  decoder.rotates_pairs =
      conventions.rotates_pairs.value_or(option("checkpoint.maxtext.rotary") == Value("pairs") ||
                                         option("model.rope_scaling.type") == Value("llama3"));
  conventions.scales_logits = conventions.scales_logits.value_or(
      option("checkpoint.maxtext.scaled_logits") != Value(false));
  decoder.query_gain = spec.multipliers.scores.value_or(1 / std::sqrt(spec.head_dim));
  decoder.last_norm_gain = spec.multipliers.logits / logit_scale_of(spec, conventions);
  auto view = std::make_unique<sdk::Rearranged>(ours);
  view->scalars().clear();
  CheckpointFacts& facts = view->facts();
  facts.layout = "maxtext";
  facts.options[pairs_option] = decoder.rotates_pairs;
  facts.options[logits_option] = *conventions.scales_logits;

  const int32_t step = count_in(ours, {"step"});
  view->add_number({"step"}, DType::int32, step);
  facts.step = step;
  add_theirs(*view, inventory, decoder, {{"model"}, {"params", "params"}});
  add_their_optimizer(*view, ours, inventory, decoder);

  std::set<std::string> dropped;
  for (const StoredArray& array : inventory.unused()) {
    if (array.path.front() == "model") {
      inventory.refuse("it has " + describe(array.path));
    }
    dropped.insert(describe(StatePath(array.path.begin(), array.path.end() - 1)));
  }
  for (const std::string& branch : dropped) {
    log::warning(std::format("MaxText's layout has no place for {}, so it is left out", branch));
  }
  return view;
}

}  // namespace trainer::orbax::maxtext
