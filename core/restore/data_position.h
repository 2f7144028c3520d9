// Tells the data source where a restored state stands in its data.
#pragma once

#include <trainer/api/state.h>

#include "assembly/assembly.h"

namespace trainer {

/// To follow each `restore_components` that includes the data source. `scalars` are all of a state.
void continue_data(const Assembly& assembly, const StateScalars& scalars);

/// Does both, for the data source alone.
void restore_data_source(const Assembly& assembly, const StateScalars& scalars);

}  // namespace trainer
