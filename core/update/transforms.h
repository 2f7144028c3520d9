// A run's transforms, in the order in which they apply.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/tensor/transform.h>

#include "config/configuration.h"
#include "network/network.h"

namespace trainer {

class Transforms {
 public:
  struct Member {
    std::unique_ptr<Transform> transform;
    std::string name;
    /// The root of the transform's state.
    StatePath root;
    /// The prefix of its options' keys: "transform.0."
    std::string table;
    /// The parameters that it has declared.
    std::vector<Parameter*> additions;
  };

  /// Creates the components, which check their options.
  explicit Transforms(Configuration& configuration);

  const std::vector<Member>& members() const { return members_; }
  bool are_replayable() const;
  bool surround_updates() const;

  /// For a run that is about to load `run.init_from`. Call it before `declare`.
  void offer(UntrainedTokens untrained_tokens) { untrained_tokens_ = std::move(untrained_tokens); }
  /// `recorded` is the configuration of the checkpoint that is being restored, if any.
  void declare(Network& network, uint64_t seed, const Settings& recorded = {});
  /// The names of all their `Transform::enlarged_parameters`.
  std::set<std::string> enlarged_parameters() const;
  std::vector<std::string> describe() const;
  /// `is_restored` is asked with the root of each one's state.
  void start(int64_t step, const std::function<bool(const StatePath&)>& is_restored) const;

  void transform_gradients(int64_t step) const;
  /// Calls `update` between the hooks that go before and after it.
  void around(int64_t step, const std::function<void()>& update) const;
  /// Every worker calls it. A summary that no worker has counted is left out.
  std::map<std::string, double> summaries(Group& workers) const;

 private:
  TransformStep at(int64_t step) const;

  std::vector<Member> members_;
  bool begins_with_loaded_weights_;
  UntrainedTokens untrained_tokens_;
  Network* network_ = nullptr;
  uint64_t seed_ = 0;
};

/// The transforms that these settings have, in the order that a Configuration gives them: first the
/// tables, then those that are only named.
std::vector<std::string> transform_names(const Settings& settings);

}  // namespace trainer
