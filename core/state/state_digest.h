// The digest of the weights and the optimizer's state, as docs/concepts/runs.md defines it.
#pragma once

#include <string>
#include <vector>

#include <trainer/api/state.h>

namespace trainer {

class Group;

/// It is a sum over elements, so each worker reads only its own slices. All of `hosts` call it.
std::string state_digest(const std::vector<StateArray>& arrays, Group& hosts);

}  // namespace trainer
