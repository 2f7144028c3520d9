#pragma once

#include "mesh/layout.h"

namespace trainer {

/// MaxText's check, over the axes `fsdp` and `tensor`: throws a Refusal, which names the largest
/// offenders, if more than `tolerance` of the weights' elements are not split along both.
void assert_sharded(const ModelGraph& graph, const Layout& layout, const Mesh& mesh,
                    double tolerance);

}  // namespace trainer
