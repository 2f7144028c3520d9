// Writes a copy of a checkpoint in another format, layout or float type.
#pragma once

#include <filesystem>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/format.h>

namespace trainer::sdk {

/// Implements Checkpointer::convert for a format.
std::filesystem::path convert(const Conversion& conversion, const CheckpointFormat& format);

}  // namespace trainer::sdk
