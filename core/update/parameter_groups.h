// Sorts a model's parameters by the entries of [[optimizer.group]] that they match.
#pragma once

#include <set>
#include <string>
#include <vector>

#include <trainer/api/options.h>

namespace trainer {

class Parameter;

/// Trainable parameters, of all stages, that are treated alike.
struct ParameterGroup {
  std::vector<Parameter*> parameters;
  /// The entries that the parameters match, in order.
  std::vector<const Tables::Entry*> entries;
  double rate_scale = 1;
  /// The group's weight decay comes from an entry that matches nothing but norms and biases.
  bool has_decay_for_vectors = false;
  /// This is never empty: a group without other tags has `untagged`.
  std::set<std::string> tags;
};

bool is_vector(const Parameter* parameter);

/// Freezes those that are to be frozen, and groups the rest in the order of their first members.
/// Refuses an entry that matches nothing.
std::vector<ParameterGroup> group_parameters(const std::vector<Parameter*>& parameters,
                                             const std::vector<Tables::Entry>& entries,
                                             bool each_apart);

}  // namespace trainer
