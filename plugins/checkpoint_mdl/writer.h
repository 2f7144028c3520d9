// Writes .mdl files and workers' shards as streams.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>

#include <trainer/sdk/io/streamed_file.h>

#include "contents.h"

namespace trainer::mdl {

using Sink = std::function<void(std::span<const std::byte>)>;
/// Gives all the elements of an array to the sink, in C order and in pieces of any size.
using Supply = std::function<void(const StoredArray&, const Sink&)>;

/// Writes, seals and syncs a file from front to back. It fills in the storages of `contents`
/// itself.
void write_mdl(Contents contents, const Supply& supply, const std::filesystem::path& path,
               sdk::Caching caching);

/// The same with no HDF5 around the arrays, for a file that only we read.
void write_bare(Contents contents, const Supply& supply, const std::filesystem::path& path);

}  // namespace trainer::mdl
