// Lists the contents of a ZIP archive that `torch.save` wrote.
#pragma once

#include <optional>

#include <trainer/sdk/io/file.h>

#include "contents.h"

namespace trainer::mdl::foreign {

/// Returns nothing for any other ZIP archive.
std::optional<Contents> survey_torch_archive(const sdk::File& file);

}  // namespace trainer::mdl::foreign
