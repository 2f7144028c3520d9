#pragma once

#include <cstdint>
#include <filesystem>

#include <trainer/api/checkpointer.h>

namespace trainer::hf {

/// As Checkpointer::convert for a ModelExporter; the destination becomes the model's folder. A file
/// of weights holds at most `shard_bytes` of them, or one tensor.
std::filesystem::path export_model(const Conversion& conversion, uint64_t shard_bytes);

}  // namespace trainer::hf
