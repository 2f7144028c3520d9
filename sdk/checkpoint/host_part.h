// What the workers of one host hold of the state, as a state of its own that any format can store.
//
// An array that they have whole is stored as it is. Of any other, each of their slices becomes an
// array below its path, with a key such as "part at [64, 0] of [256, 32]".
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/team.h>

namespace trainer::sdk {

/// A collective call of the host's team. Returns what this worker is to save, so that each slice
/// which any of them holds is saved once. `total_bytes` is the size of the whole state.
StateTree host_part_of(const StateTree& state, size_t total_bytes, Team& team);

/// Whether `host_part_of` has marked it as less than the whole.
bool is_host_part(const StateScalars& scalars);

enum class Parts { some, all };

/// A view of several hosts' parts of one checkpoint, as the format has opened them. It has the
/// scalars of the first.
std::unique_ptr<CheckpointReader> unite_parts(std::vector<std::unique_ptr<CheckpointReader>> stored,
                                              Parts parts);

/// Gives the arrays of a host's part their true names and shapes. Returns any other reader as it
/// is.
std::unique_ptr<CheckpointReader> with_parts_in_place(std::unique_ptr<CheckpointReader> reader);

}  // namespace trainer::sdk
