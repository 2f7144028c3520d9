// Why a run ends. Of all the failures that its processes meet, they all report the first.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trainer {

struct Failure {
  /// The complete message for the user.
  std::string reason;
  /// The rank of the worker at fault, if a worker is.
  std::optional<int> rank;
  /// The tensor at fault, or "" if none is known.
  std::string tensor;
  /// Nothing has changed, so the exit code is 2.
  bool refused = false;
  /// The failure ends only a generation of an elastic run.
  bool is_passing = false;

  std::string encode() const;
  static Failure decode(std::string_view text);

  /// How long a worker that learns of the failure has to end by itself. After a refusal the worker
  /// must leave the disk as it was, which is worth more time.
  double patience_seconds() const { return refused ? 30 : 3; }
};

/// "rank 1", "ranks 1, 2" for the noun "rank". A long list is cut short.
std::string describe_numbered(std::string_view noun, const std::vector<int>& numbers);

}  // namespace trainer
