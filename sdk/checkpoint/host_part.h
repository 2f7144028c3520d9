// What the workers of one host hold of the state, as a state of its own that any format can store.
//
// An array that they have whole is stored as it is. Of any other, each of their slices becomes an
// array below its path, with a key such as "part at [64, 0] of [256, 32]".
#pragma once

#include <cstddef>
#include <memory>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/team.h>

namespace trainer::sdk {

/// A meeting of the host's team. Returns what this worker is to save, so that each slice which any
/// of them holds is saved once. `total_bytes` is the size of the whole state.
TRAINER_API StateTree host_part_of(const StateTree& state, size_t total_bytes, Team& team);

/// Gives the arrays of a host's part their true names and shapes. Returns any other reader as it
/// is.
TRAINER_API std::unique_ptr<CheckpointReader> with_parts_in_place(
    std::unique_ptr<CheckpointReader> reader);

}  // namespace trainer::sdk
