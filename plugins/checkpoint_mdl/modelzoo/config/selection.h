// Which weights a Model Zoo configuration chooses, for a transform or a group of the optimizer.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "modelzoo/config/sections.h"
#include "modelzoo/weights.h"

namespace trainer::mdl::modelzoo {

/// With the default filter, if there are no `globs`.
bool is_chosen_by(const Weight& weight, const std::vector<std::string>& globs);

/// Globs of ours that match just the `chosen` among `all`. What holds for every layer is said once.
Value::List as_filter(const std::vector<std::string>& chosen, const std::vector<std::string>& all);

std::vector<std::string> our_names(const std::vector<Weight>& weights);

/// The keys of the entries of these transforms.
std::vector<std::string> sparsity_entries(const ConfigTranslation& books, const Sections& sections);
std::vector<std::string> selective_entries(const ConfigTranslation& books,
                                           const Sections& sections);

/// What puts a weight in its group, apart from the decay.
struct Treatment {
  std::set<std::string> tags;
  double rate_scale = 1;
  /// Whether `adjust_learning_rate` gives that scale, and not muP.
  bool is_adjusted = false;
};

/// One for each weight. `books` has the model's options.
std::vector<Treatment> treatments_of(ConfigTranslation& books, const Sections& sections,
                                     const std::vector<Weight>& weights);

}  // namespace trainer::mdl::modelzoo
