// TensorStore's OCDBT: a manifest that points at the root of a B+tree, whose leaves hold small
// values and point into data files for the others. Tables of records are stored column by column.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include <trainer/sdk/checkpoint/team.h>
#include <trainer/sdk/io/streamed_file.h>

#include "store.h"

namespace trainer::orbax::ocdbt {

constexpr std::string_view manifest_name = "manifest.ocdbt";
constexpr std::string_view manifest_magic = "\x0c\xdb\x3a\x2a";
constexpr std::string_view node_magic = "\x0c\xdb\x20\xde";
constexpr size_t database_id_size = 16;
constexpr size_t most_node_entries = size_t{1} << 20U;
constexpr size_t longest_key = 65535;
/// Orbax's limit on the size of a node, which we also apply when reading.
constexpr size_t largest_node = 100'000'000;

/// Reads the manifest of the database in `folder`. Nodes are read and checked as keys are looked
/// up, since a worker needs few of the millions that a thousand workers write.
std::unique_ptr<StoreReader> open(const std::filesystem::path& folder);

/// Begins a database of one version, uncompressed, with a data file for each worker that needs one.
std::unique_ptr<StoreWriter> create(const std::filesystem::path& folder, sdk::Team& team,
                                    sdk::Caching caching = sdk::Caching::avoid);

}  // namespace trainer::orbax::ocdbt
