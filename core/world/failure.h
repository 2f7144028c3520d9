#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

/// Why a run ends. Of all that its processes meet, the first is the one that they all report.
struct Failure {
  /// For the user, complete.
  std::string reason;
  /// Of the worker at fault, if it is one.
  std::optional<int> rank;
  /// Empty if none is known to be at fault.
  std::string tensor;
  /// Nothing has changed, so the exit code is 2.
  bool refused = false;
  /// It ends only a generation of an elastic run.
  bool is_passing = false;

  std::string encode() const;
  static Failure decode(std::string_view text);

  /// How long a worker that learns of it has to end by itself. After a refusal it must leave the
  /// disk as it was, which is worth more time.
  double patience_seconds() const { return refused ? 30 : 3; }
};

/// "rank 1", "ranks 1, 2" for the noun "rank". A long list is cut short.
std::string describe_numbered(std::string_view noun, const std::vector<int>& numbers);

}  // namespace trainer
