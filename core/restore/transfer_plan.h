// Who sends what to whom, when workers cannot all read their slices themselves.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include <trainer/api/state.h>

namespace trainer {

/// Elements that a worker needs, or has.
struct Holding {
  int rank = 0;
  StatePath path;
  Slice box;
  /// The worker has the elements in its arrays, and not only in its checkpoint.
  bool is_in_memory = false;
};

struct Transfer {
  const Holding* need = nullptr;
  const Holding* offer = nullptr;
  Slice box;
};

struct TransferPlan {
  /// All workers go through them in this order, so none waits for another in a circle.
  std::vector<Transfer> transfers;
  /// Elements that nobody offers.
  std::optional<Holding> unmet;
};

/// A worker's own checkpoint comes first, then others' memory, then their checkpoints; among equals
/// the worker that has sent the least.
TransferPlan plan_transfers(std::span<const Holding> needs, std::span<const Holding> offers);

}  // namespace trainer
