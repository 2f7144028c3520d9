// Which weights a Model Zoo configuration chooses, for a transform or a group of the optimizer.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "modelzoo/config/sections.h"
#include "modelzoo/weights.h"

namespace trainer::mdl::modelzoo {

/// Whether a glob matches the weight. Without `globs`, Model Zoo's default filter decides.
bool is_chosen_by(const Weight& weight, const std::vector<std::string>& globs);

/// Globs of ours that match exactly the `chosen` among `all`. A name that is chosen in every layer
/// appears once.
Value::List as_filter(const std::vector<std::string>& chosen, const std::vector<std::string>& all);

std::vector<std::string> our_names(const std::vector<Weight>& weights);

/// The keys of the entries of these transforms.
std::vector<std::string> sparsity_entries(const ConfigTranslation& books, const Sections& sections);
std::vector<std::string> selective_entries(const ConfigTranslation& books,
                                           const Sections& sections);

/// What decides a weight's parameter group, apart from weight decay.
struct Treatment {
  std::set<std::string> tags;
  double rate_scale = 1;
  /// Whether `adjust_learning_rate` gives that scale, and not muP.
  bool is_adjusted = false;
};

/// Returns one Treatment for each weight. `books` has the model's options.
std::vector<Treatment> treatments_of(ConfigTranslation& books, const Sections& sections,
                                     const std::vector<Weight>& weights);

}  // namespace trainer::mdl::modelzoo
