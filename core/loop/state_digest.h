#pragma once

#include <string>
#include <vector>

#include "loop/network.h"

namespace trainer {

/// Of the weights and the optimizer's state, as docs/running.md defines it. It is a sum over their
/// elements, so each worker reads only its own slices. All of `hosts` call it.
std::string state_digest(const std::vector<StateTensor>& tensors, Group& hosts);

}  // namespace trainer
