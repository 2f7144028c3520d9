#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "rows/datasets.h"
#include "rows/mixture_history.h"

namespace trainer::data {

/// Deals the rows to one or more members by their weights, and each goes through its own epochs.
/// They are the members of the last phase of `history`, which may change while no row is read.
std::unique_ptr<Dataset> mixture_of(std::vector<Member> members,
                                    std::shared_ptr<const MixtureHistory> history,
                                    std::optional<uint64_t> shuffle_key);

}  // namespace trainer::data
