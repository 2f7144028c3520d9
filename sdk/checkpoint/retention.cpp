#include <trainer/sdk/checkpoint/retention.h>

#include <algorithm>

namespace trainer::sdk {

void Retention::declare_options(Options& options) {
  options.declare("keep", OptionType::integer, "How many of the latest checkpoints to keep")
      .at_least(1)
      .words({"all"})
      .by_default(3)
      .on_resume(OnResume::harmless);
}

Retention Retention::from(const Options& options) {
  return options.is("keep", "all") ? Retention{} : Retention{options.integer("keep")};
}

std::vector<int64_t> Retention::expired(std::vector<int64_t> steps) const {
  std::ranges::sort(steps);
  const size_t kept = latest ? std::min(steps.size(), static_cast<size_t>(*latest)) : steps.size();
  steps.resize(steps.size() - kept);
  return steps;
}

}  // namespace trainer::sdk
