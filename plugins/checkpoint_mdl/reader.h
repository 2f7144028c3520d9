// Opens an .mdl file, or a worker's shard of one, as a checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/checkpoint/read_limits.h>

namespace trainer::mdl {

struct ReadOptions {
  sdk::ReadLimits limits;
  bool follows_links = false;
};

/// Null unless the file is a checkpoint in some generation of the format, or has the extension of
/// one. `label` is the step in its name.
std::unique_ptr<CheckpointReader> open_file(const std::filesystem::path& path,
                                            std::optional<int64_t> label,
                                            const ReadOptions& options);

/// Opens a file that `write_bare` wrote.
std::unique_ptr<CheckpointReader> open_shard(const std::filesystem::path& path);

}  // namespace trainer::mdl
