#include <format>

#include <trainer/api/tensor/backend.h>
#include <trainer/sdk/conformance/scenarios.h>

#include "kit/checks.h"

namespace trainer::kit {
namespace {

void check_op(const Subject& subject, const sdk::scenarios::Case& op) {
  constexpr int64_t wide_alignment = 16;
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
    OpTable table(OpTable::Fallbacks::silent);
    const Instance<Backend> backend(subject);
    if (const Support support = backend->support(dtype);
        support == Support::none || (dtype == at::kHalf && support == Support::slow)) {
      continue;
    }
    backend->start({.dtype = dtype, .ops = &table});
    for (int seed = 0; seed < (dtype == at::kFloat ? op.rounds : op.rounds / 4); ++seed) {
      doing(std::format("seed {} in {}", seed, c10::toString(dtype)));
      const sdk::Trial trial{backend->device(), dtype, static_cast<uint64_t>(seed),
                             seed % 2 == 0 ? 1 : wide_alignment};
      const std::string disagreement = sdk::find_disagreement(table, op.scenario, trial);
      require(disagreement.empty(), disagreement);
      if (!table.has_found_an_override()) {
        throw Skip("it leaves this to the reference");
      }
    }
  }
}

}  // namespace

Checks backend_checks() {
  Checks checks;
  for (const auto& ops : {sdk::scenarios::of_training(), sdk::scenarios::of_model_families(),
                          sdk::scenarios::of_transforms(), sdk::scenarios::of_muon(),
                          sdk::scenarios::of_optional_features(),
                          sdk::scenarios::of_compact_formats(), sdk::scenarios::of_objectives()}) {
    for (const sdk::scenarios::Case& op : ops) {
      checks.push_back({"matches the reference in " + op.name,
                        [op](const Subject& subject) { check_op(subject, op); }});
    }
  }
  return checks;
}

}  // namespace trainer::kit
