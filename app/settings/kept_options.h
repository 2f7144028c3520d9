// An option that a resume does not state keeps the value that the run recorded.
#pragma once

#include "config/configuration.h"

namespace trainer {

/// Returns `stated`, preceded by the `recorded` options that bear on the run's result, its end, or
/// what it saves and keeps. Values that were derived are left out, to be derived again.
Settings with_kept_options(const Settings& stated, const Settings& recorded, Catalog& catalog);

}  // namespace trainer
