// A transform that adds parameters is a part of its model, and so comes with `run.init_from`.
#pragma once

#include "config/settings.h"
#include "loader/catalog.h"

namespace trainer {

/// The transforms among a checkpoint's settings. An option that they lack has its former value,
/// and not today's default.
Settings stored_transforms(const Settings& stored, Catalog& catalog);

/// Gives `mine` the stored transforms that add parameters. Where `mine` has a transform of the same
/// name, the stored one only supplies its defaults.
void inherit_transforms(const Settings& stored, Settings& mine, Catalog& catalog);

}  // namespace trainer
