// Reads a checkpoint into the workers' arrays.
#pragma once

#include <cstddef>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/api/error.h>

#include "assembly/assembly.h"

namespace trainer {

/// The hosts that are here do not have all of a local checkpoint between them.
class Incomplete : public Damage {
 public:
  using Damage::Damage;
};

/// What this worker read and received.
struct FillReport {
  size_t bytes_read = 0;
  size_t bytes_received = 0;
  double read_seconds = 0;
  double transfer_seconds = 0;
};

enum class Holders {
  all_alike,  ///< Every worker's reader is of the same files.
  each_own,   ///< A worker's reader may be null, partial, or damaged where another's is sound.
};

/// Every worker calls it. Each reads what it can, and gets the rest from others. The reader's
/// arrays must have the types and shapes of these. Throws the same Damage on all workers.
FillReport fill_state(const Assembly& assembly, const std::vector<StateArray>& arrays,
                      CheckpointReader* reader, Holders holders);

}  // namespace trainer
