// MaxText's check that the weights are sharded over the axes `fsdp` and `tensor`.
#pragma once

#include "mesh/layout.h"

namespace trainer {

/// Throws a Refusal, which names the largest offenders, if more than `tolerance` of the weights'
/// elements are not split along both axes.
void assert_sharded(const ModelGraph& graph, const Layout& layout, const Mesh& mesh,
                    double tolerance);

}  // namespace trainer
