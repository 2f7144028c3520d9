#include "start_up_check.h"

#include <format>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/log.h>
#include <trainer/sdk/conformance/scenarios.h>

namespace trainer::cuda {
namespace {

namespace scenarios = sdk::scenarios;
using sdk::Side;

struct Check {
  Part part;
  std::string_view name;
  std::vector<sdk::Scenario> scenarios;
  /// The part is left off, untried, if this one is.
  std::optional<Part> needs;
};

std::vector<Check> all_checks() {
  const auto linear = [](Side& side) { scenarios::linear(side, 70); };
  const auto head = [](Side& side) { scenarios::head(side, 3, side.width(300)); };
  const auto attention = [](Side& side) { scenarios::attention(side, 19, false); };
  const auto in_place = [](Side& side) { scenarios::attention_with_head_norms(side, 5); };
  const auto cached = [](Side& side) { scenarios::cached_attention(side, 19); };
  const auto spans = [](Side& side) { scenarios::span_attention(side, 19, false); };
  const auto with_features = [](const OpFeatures& features) -> std::vector<sdk::Scenario> {
    return {[=](Side& side) { scenarios::attention(side, 45, false, features); },
            [=](Side& side) { scenarios::span_attention(side, 45, false, features); }};
  };
  const auto norm = [](Side& side) { scenarios::add_norm(side, 3, side.width(300) + 8); };
  const auto activations = [](Side& side) {
    for (const auto kind : {sdk::ActivationKind::gelu, sdk::ActivationKind::gelu_tanh,
                            sdk::ActivationKind::relu, sdk::ActivationKind::silu}) {
      scenarios::activation(side, 3, kind);
    }
  };
  return {
      {Part::products, "the 16-bit matmul", {linear, scenarios::adapted_linear}},
      {Part::chunked_head, "the chunked head", {head}, Part::products},
      {Part::library_attention, "LibTorch's fused attention", {attention}},
      {Part::cached_attention, "the attention for generation", {cached}},
      {Part::documents_in_spans,
       "the attention for packed spans",
       {spans},
       Part::library_attention},
      {Part::documents_without_flash,
       "LibTorch's memory-efficient attention for documents",
       {[](Side& side) { scenarios::attention_in_documents(side, 70); }},
       Part::library_attention},
      {Part::flash_windows, "FlashAttention with a window",
       with_features({sdk::Attention::window_feature}), Part::library_attention},
      {Part::flash_sinks, "FlashAttention with sinks",
       with_features({sdk::Attention::window_feature, sdk::Attention::sinks_feature}),
       Part::flash_windows},
      {Part::column_sums, "the kernel for biases' gradients", {linear}, Part::products},
      {Part::dropout, "the dropout kernel", {scenarios::dropout}},
      {Part::norm, "the norm kernel", {norm, scenarios::mlp}},
      {Part::norm_from_output,
       "the norm kernel's use of its output",
       {scenarios::rms_norm},
       Part::norm},
      {Part::activation, "the activation kernel", {activations, scenarios::mlp}},
      {Part::join_heads, "the rotary kernel", {attention, in_place}, Part::library_attention},
      {Part::head_norms, "the kernel for the heads' norms", {in_place}, Part::join_heads},
      {Part::cross_entropy, "the cross-entropy kernel", {head}, Part::chunked_head},
      {Part::one_pass_cross_entropy,
       "the one-pass kernel for the loss",
       {head, scenarios::surprised_head},
       Part::cross_entropy},
      {Part::capped_cross_entropy,
       "the cross-entropy kernel with a soft cap",
       {[](Side& side) { scenarios::head(side, 3, side.width(300), 2); }},
       Part::cross_entropy},
      {Part::embedding,
       "the embedding kernel",
       {scenarios::embedding, scenarios::narrow_embedding}},
      {Part::adamw, "the AdamW kernel", {[](Side& side) { scenarios::adamw(side, 2); }}},
      {Part::compact_adamw, "the kernel for compact state", {scenarios::compact_adamw}},
      {Part::unpack,
       "the kernel that unpacks weights",
       {[](Side& side) { scenarios::compact_linear(side, 200); }},
       Part::products},
      {Part::weighted_sums, "the kernel for weighted sums", {scenarios::weighted_sums}},
      {Part::fp8,
       "the fp8 matmul",
       {[](Side& side) { scenarios::linear(side, 300); }},
       Part::products},
  };
}

std::string find_fault(const OpTable& ops, const Check& check, sdk::Trial trial) {
  constexpr uint64_t trials = 4;
  try {
    for (trial.seed = 0; trial.seed < trials; ++trial.seed) {
      trial.alignment = trial.seed == 0 && !trial.matmul.quantizes() ? 1 : 16;
      for (const sdk::Scenario& scenario : check.scenarios) {
        if (std::string fault = sdk::find_disagreement(ops, scenario, trial); !fault.empty()) {
          return fault;
        }
      }
    }
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

}  // namespace

std::set<Part> all_parts() {
  std::set<Part> parts;
  for (const Check& check : all_checks()) {
    parts.insert(check.part);
  }
  return parts;
}

std::set<Part> check_parts(Engine engine, const sdk::Trial& run, bool with_kernels) {
  OpTable ops(OpTable::Fallbacks::silent);
  provide_all(ops, engine);
  for (const Check& check : all_checks()) {
    const bool is_of_fp8 = check.part == Part::fp8;
    if ((check.part >= Part::column_sums && !with_kernels) ||
        (is_of_fp8 && !run.matmul.quantizes()) || (check.needs && !engine.has(*check.needs))) {
      continue;
    }
    engine.parts.insert(check.part);
    sdk::Trial trial = run;
    trial.matmul = is_of_fp8 ? run.matmul : MatmulPrecision();
    if (const std::string fault = find_fault(ops, check, trial); !fault.empty()) {
      engine.parts.erase(check.part);
      log::warning(std::format(
          "{} failed its start-up check and is switched off, so training will be slower: {}",
          check.name, fault));
    }
  }
  return engine.parts;
}

}  // namespace trainer::cuda
