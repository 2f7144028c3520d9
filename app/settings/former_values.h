#pragma once

#include <string>

#include "config/settings.h"
#include "loader/catalog.h"

namespace trainer {

/// For the component that `table` ("data", "transform.0") names in a checkpoint's settings: an
/// option that is newer than the checkpoint gets its former value, and not today's default.
void add_former_values(Settings& stored, const std::string& table, Kind kind, Catalog& catalog);

}  // namespace trainer
