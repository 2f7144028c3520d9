#include <format>
#include <map>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/layout_options.h>

#include "modelzoo/layout.h"
#include "modelzoo/metadata.h"
#include "modelzoo/training_state.h"

namespace trainer::mdl::modelzoo {
namespace {

[[noreturn]] void refuse(const std::string& cause) {
  throw Refusal(std::format(
      "the checkpoint cannot be written in Model Zoo's layout: {}. That layout is known for the "
      "model `decoder`",
      cause));
}

int64_t size_in(const OptionValues& options, const std::string& key) {
  const auto found = options.find(key);
  if (found == options.end() || !found->second.holds<int64_t>() || found->second.integer() < 1 ||
      found->second.integer() > most_layers) {
    refuse("it does not tell its " + key);
  }
  return found->second.integer();
}

/// What a translation from another layout leaves to the decoder's defaults.
OptionValues with_defaults(OptionValues options) {
  const bool is_llama = options["model.arch"] == Value("llama");
  options.insert({"model.activation", is_llama ? "silu" : "gelu_tanh"});
  return options;
}

}  // namespace

std::unique_ptr<CheckpointReader> from_ours(CheckpointReader& ours) {
  const OptionValues options = with_defaults(ours.facts().options);
  const bool is_llama = options.at("model.arch") == Value("llama");
  if (const auto key =
          sdk::first_option_in_use(options, {"model.qk_norm", "model.sliding_window"})) {
    throw Refusal("the checkpoint cannot be written in Model Zoo's layout: it has no place for " +
                  *key);
  }
  const int64_t layers = size_in(options, "model.layers");
  const int64_t head_dim = size_in(options, "model.head_dim");
  size_in(options, "model.heads");
  std::map<StatePath, const StoredArray*> left;
  for (const StoredArray& array : ours.arrays()) {
    left[array.path] = &array;
  }
  const bool is_tied = !left.contains({"model", "lm_head.weight"});
  // Model Zoo stores a tied head too.
  if (const auto embedding = left.find({"model", "embed_tokens.weight"}); embedding != left.end()) {
    left.try_emplace({"model", "lm_head.weight"}, embedding->second);
  } else {
    refuse("it has no model/embed_tokens.weight");
  }

  auto view = std::make_unique<sdk::Rearranged>(ours);
  view->scalars() = {{{"step"}, ours.facts().step.value_or(0)}};
  view->facts() = {.layout = "modelzoo", .step = ours.facts().step};
  StoredModel model{.head_dim = head_dim};
  for (const Weight& weight : weights_of(layers, is_llama)) {
    const auto array = left.extract({"model", weight.ours});
    if (!array) {
      continue;
    }
    const StoredWeight stored{weight, array.mapped()};
    for (size_t index = 0; index < (weight.is_norm ? weight.theirs.size() : 1); ++index) {
      model.add(*view, stored, *stored.array, {"model", "model." + weight.theirs[index]}, false);
    }
    if (!is_tied || weight.ours != "lm_head.weight") {
      model.weights.push_back(stored);
    }
  }
  for (const auto& [path, array] : left) {
    if (path.front() == "model") {
      refuse("it has " + describe(path));
    }
  }
  add_metadata(*view, ours, options);
  add_state_for_them(*view, ours, model, options);
  return view;
}

}  // namespace trainer::mdl::modelzoo
