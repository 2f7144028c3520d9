// When sparsity changes its masks, and to what. Both count the applied updates, from 0.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <trainer/api/options.h>

namespace trainer::transforms {

/// The table `update`.
class UpdateSchedule {
 public:
  static void declare_options(Options& options);
  /// The first of its options that has a value.
  static std::optional<std::string> given_in(const Options& options);
  explicit UpdateSchedule(const Options& options);

  bool includes(int64_t update) const;
  int64_t count_before(int64_t update) const;

 private:
  int64_t period_ = 1;
  int64_t start_ = 0;
  int64_t stop_ = INT64_MAX;
  std::optional<std::set<int64_t>> listed_;
};

/// An option that is a number, a list to cycle through, or a table with a `type`.
class ValueSchedule {
 public:
  static void declare_options(Options& options, const std::string& key, const std::string& help);
  /// The first of its options that has a value.
  static std::optional<std::string> given_in(const Options& options, const std::string& key);
  /// The option must have a value.
  ValueSchedule(const Options& options, std::string key);

  bool is_constant() const { return values_.size() == 1; }
  /// From 0 to 1. A list goes by the number of `mask_updates` so far.
  float at(int64_t update, int64_t mask_updates) const;

 private:
  float number(const char* field, float otherwise = 0) const;

  const Options* options_;
  std::string key_;
  std::string type_;
  /// Empty unless it is a number or a list.
  std::vector<double> values_;
};

}  // namespace trainer::transforms
