// Writes a checkpoint as the folder of a Hugging Face model or adapter.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/read_limits.h>

#include "exported_model.h"

namespace trainer::hf {

/// `ours` is the source that a ModelExporter gets. Each file of weights holds at most
/// `shard_bytes`, or a single tensor.
void write_model(CheckpointReader& ours, const ExportedModel& model, std::optional<DType> wanted,
                 const std::filesystem::path& folder, uint64_t shard_bytes);

/// As Checkpointer::convert; the destination becomes the folder of a model, or of an adapter.
std::filesystem::path export_model(const Conversion& conversion, uint64_t shard_bytes,
                                   const sdk::ReadLimits& limits);

}  // namespace trainer::hf
