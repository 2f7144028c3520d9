// Makes the decisions, sums and names that could differ between workers the same on all.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>

namespace trainer {

class Group;

/// What one worker knows, and after `agree` what all of them know. No worker acts on anything
/// else, so they all act alike.
struct Agreement {
  /// A signal came, or the time is up.
  bool stop = false;
  bool save_failed = false;
  /// Workers wait to join.
  bool regroup = false;
  TierSet tiers_due = 0;
};

/// ORs the decisions.
Agreement agree(Group& workers, const Agreement& mine);

/// Replaces each number by its sum over the workers.
void sum_numbers(Group& workers, std::span<double> numbers);

/// Each worker's names, by rank.
std::vector<std::set<std::string>> exchange_names(Coordinator& workers, std::string_view key,
                                                  const std::set<std::string>& mine);

/// The names that any worker has.
std::set<std::string> unite(Coordinator& workers, std::string_view key,
                            const std::set<std::string>& mine);

/// How many numbers each metric has.
using MetricLengths = std::map<std::string, int64_t>;
/// The metrics that any worker has.
MetricLengths unite_metrics(Coordinator& workers, std::string_view key, const MetricLengths& mine);

}  // namespace trainer
