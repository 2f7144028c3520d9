// Gives an option that is newer than a checkpoint its former value, and not today's default.
#pragma once

#include <string>

#include "config/settings.h"
#include "loader/catalog.h"

namespace trainer {

/// `table` names a component in the checkpoint's settings, as in "data" or "transform.0".
void add_former_values(Settings& stored, const std::string& table, Kind kind, Catalog& catalog);

}  // namespace trainer
