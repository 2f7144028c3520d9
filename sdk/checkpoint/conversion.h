#pragma once

#include <filesystem>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/format.h>

namespace trainer::sdk {

/// As Checkpointer::convert.
std::filesystem::path convert(const Conversion& conversion, const CheckpointFormat& format);

}  // namespace trainer::sdk
