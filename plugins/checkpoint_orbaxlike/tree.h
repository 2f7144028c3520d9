// A tree item: a folder in which `_METADATA` lists the leaves, `_strings.json` holds the strings,
// and a store holds the arrays and the other scalars.
#pragma once

#include <filesystem>
#include <memory>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/share.h>
#include <trainer/sdk/checkpoint/team.h>

namespace trainer::orbax {

/// Whether the folder is a tree item, or what is left of one.
bool is_tree(const std::filesystem::path& folder);

std::unique_ptr<CheckpointReader> open_tree(const std::filesystem::path& folder);

/// As CheckpointFormat::write.
void write_tree(const sdk::Share& share, const std::filesystem::path& folder, sdk::Team& team);

}  // namespace trainer::orbax
