// A run's transforms, in the order in which they apply.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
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
    /// The parameters that it has declared.
    std::vector<Parameter*> additions;
  };

  /// Creates the components, which check their options.
  explicit Transforms(Configuration& configuration);

  const std::vector<Member>& members() const { return members_; }
  bool are_replayable() const;
  bool surround_updates() const;

  void declare(Network& network, uint64_t seed);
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
  Network* network_ = nullptr;
  uint64_t seed_ = 0;
};

/// The transforms that these settings have, in the order that a Configuration gives them: first the
/// tables, then those that are only named.
std::vector<std::string> transform_names(const Settings& settings);

}  // namespace trainer
