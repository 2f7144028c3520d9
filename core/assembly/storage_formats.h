// Follows the options that say in which types, and where, weights and the optimizer's state are
// held.
#pragma once

#include "assembly/assembly.h"

namespace trainer {

/// Call one of these two once nothing more will be frozen. `dtype` is that of the matmuls.
void choose_formats_to_train(const Assembly& assembly, at::ScalarType dtype);
void choose_formats_to_infer(const Assembly& assembly, at::ScalarType dtype);

/// Once the optimizer has declared its state, refuses what cannot go with its format or its place.
void check_state_formats(const Assembly& assembly);

}  // namespace trainer
