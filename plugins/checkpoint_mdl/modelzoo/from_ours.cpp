#include <format>
#include <map>

#include <trainer/api/error.h>

#include "modelzoo/layout.h"
#include "modelzoo/metadata.h"
#include "modelzoo/training_state.h"

namespace trainer::mdl::modelzoo {
namespace {

constexpr const char* cannot_export = "the checkpoint cannot be written in Model Zoo's layout";

/// `add_metadata` states these.
constexpr std::string_view supported_features =
    "arch=gpt2 arch=llama max_positions bias bias=qkv tie_embeddings norm_eps activation=gelu "
    "activation=gelu_tanh activation=relu activation=silu rope_theta rope_scaling.type=linear "
    "rope_scaling.type=llama3 rope_scaling.factor rope_scaling.low_freq_factor "
    "rope_scaling.high_freq_factor rope_scaling.original_max_positions score_scale logit_scale "
    "fused_weights "
    "mup.base_width mup.base_mlp_width mup.embeddings_scale mup.output_logits_alpha "
    "mup.attention_logits_alpha mup.scale_output_logits_by_d mup.scale_qk_dot_by_d";

[[noreturn]] void refuse(const std::string& cause) {
  throw Refusal(std::format("{}: {}", cannot_export, cause));
}

}  // namespace

std::unique_ptr<CheckpointReader> from_ours(CheckpointReader& ours) {
  const OptionValues& options = ours.facts().options;
  const auto spec = sdk::DecoderSpec::for_export(options, supported_features, cannot_export);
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
  StoredModel model{.head_dim = spec.head_dim};
  for (const Weight& weight : weights_of(spec)) {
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
  add_metadata(*view, ours, spec);
  add_state_for_them(*view, ours, model);
  return view;
}

}  // namespace trainer::mdl::modelzoo
