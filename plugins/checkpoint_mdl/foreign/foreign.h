// Files that other programs wrote. Nothing in one is trusted, and nothing in one is run.
#pragma once

#include <optional>

#include <trainer/sdk/io/file.h>

#include "contents.h"

namespace trainer::mdl::foreign {

/// Lists a file's contents. Returns nothing if it does not begin like any version of the format.
std::optional<Contents> survey(const sdk::File& file, bool follows_links);

}  // namespace trainer::mdl::foreign
