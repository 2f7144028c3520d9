// Divides the writing of a checkpoint among the workers.
#pragma once

#include <map>

#include <trainer/api/state.h>
#include <trainer/sdk/checkpoint/team.h>
#include <trainer/sdk/checkpoint/tiling.h>
#include <trainer/sdk/io/streamed_file.h>

namespace trainer::sdk {

/// What one worker writes of a checkpoint.
struct Share {
  /// Without duplicates, so there may be no arrays. Only rank 0 has scalars.
  StateTree state;
  /// Every worker's arrays. Only rank 0 has this.
  std::map<StatePath, Tiling> layout;
  /// How the large files use the page cache.
  Caching caching = Caching::avoid;
};

/// A collective call of the team, which fails unless the workers' slices tile each array exactly.
Share share_of(const StateTree& state, Team& team);

}  // namespace trainer::sdk
