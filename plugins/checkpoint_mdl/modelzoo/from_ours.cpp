#include <format>
#include <map>
#include <set>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/layout_options.h>

#include "modelzoo/layout.h"
#include "modelzoo/params.h"
#include "modelzoo/weights.h"

namespace trainer::mdl::modelzoo {
namespace {

constexpr int64_t most_layers = 4096;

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
  if (const auto key = sdk::first_option_in_use(
          options, {"model.qk_norm", "model.rope_scaling.", "model.sliding_window"})) {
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
  // Model Zoo stores a tied head too.
  if (const auto embedding = left.find({"model", "embed_tokens.weight"}); embedding != left.end()) {
    left.try_emplace({"model", "lm_head.weight"}, embedding->second);
  } else {
    refuse("it has no model/embed_tokens.weight");
  }

  auto view = std::make_unique<sdk::Rearranged>(ours);
  for (const Weight& weight : weights_of(layers, is_llama)) {
    const auto array = left.extract({"model", weight.ours});
    const size_t names = weight.is_norm ? weight.theirs.size() : 1;
    for (size_t index = 0; array && index < names; ++index) {
      add_moved(*view, *array.mapped(), {"model", "model." + weight.theirs[index]},
                weight.is_rotated ? head_dim : 0, false);
    }
  }
  std::set<std::string> dropped;
  for (const auto& [path, array] : left) {
    if (path.front() == "model") {
      refuse("it has " + describe(path));
    }
    dropped.insert(path.front());
  }
  for (const std::string& root : dropped) {
    log::warning(std::format("the state '{}' is left out of Model Zoo's layout", root));
  }

  view->scalars() = metadata_for(options);
  view->scalars()[{"step"}] = ours.facts().step.value_or(0);
  view->facts() = {.layout = "modelzoo", .step = ours.facts().step, .lists = {{"__metadata__"}}};
  return view;
}

}  // namespace trainer::mdl::modelzoo
