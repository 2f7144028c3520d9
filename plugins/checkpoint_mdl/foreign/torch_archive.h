#pragma once

#include <optional>

#include <trainer/sdk/io/file.h>

#include "contents.h"

namespace trainer::mdl::foreign {

/// Nothing for a ZIP archive that `torch.save` did not write.
std::optional<Contents> survey_torch_archive(const sdk::File& file);

}  // namespace trainer::mdl::foreign
