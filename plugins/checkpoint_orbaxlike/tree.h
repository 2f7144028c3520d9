// A tree item: a folder in which `_METADATA` lists the leaves, `_strings.json` holds the strings,
// and a store holds the arrays and the other scalars.
#pragma once

#include <filesystem>
#include <memory>

#include <trainer/api/checkpointer.h>

namespace trainer::orbax {

/// Whether the folder is a tree item, or what is left of one.
bool is_tree(const std::filesystem::path& folder);

std::unique_ptr<CheckpointReader> open_tree(const std::filesystem::path& folder);

/// The arrays are whole and in host memory.
void write_tree(const StateTree& state, const std::filesystem::path& folder);

}  // namespace trainer::orbax
