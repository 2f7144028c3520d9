// Tells the data source where a restored state stands in its data.
#pragma once

#include <trainer/api/state.h>

#include "assembly/assembly.h"

namespace trainer {

/// Call it after each `restore_components` that includes the data source, with all the scalars.
void continue_data(const Assembly& assembly, const StateScalars& scalars);

/// Calls `restore_components` for the data source alone, and then `continue_data`.
void restore_data_source(const Assembly& assembly, const StateScalars& scalars);

}  // namespace trainer
