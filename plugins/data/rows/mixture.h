// Mixes one or more sources by their weights. Each goes through its own epochs.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "rows/datasets.h"
#include "rows/mixture_history.h"

namespace trainer::data {

/// `members` are those of the last phase of `history`, which may change while nothing is read.
std::unique_ptr<Dataset> mixture_of(std::vector<Member> members,
                                    std::shared_ptr<const MixtureHistory> history,
                                    std::optional<uint64_t> shuffle_key);

}  // namespace trainer::data
