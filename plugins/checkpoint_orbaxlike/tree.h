// A tree item: a folder in which `_METADATA` lists the leaves, `_strings.json` holds the strings,
// and a store holds the arrays and the other scalars.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/share.h>
#include <trainer/sdk/checkpoint/team.h>

#include "format_options.h"

namespace trainer::orbax {

/// Whether the folder is a tree item, or what is left of one.
bool is_tree(const std::filesystem::path& folder);

/// `label` is the step after which its folder is named, for a tree that has no leaf `step`.
std::unique_ptr<CheckpointReader> open_tree(const std::filesystem::path& folder,
                                            std::optional<int64_t> label,
                                            const FormatOptions& options);

// These implement CheckpointFormat's `write` and `copy`.
void write_tree(const sdk::Share& share, const std::filesystem::path& folder,
                const Variant& variant, sdk::Team& team);
void copy_tree(CheckpointReader& source, const std::filesystem::path& folder,
               const Variant& variant);

}  // namespace trainer::orbax
