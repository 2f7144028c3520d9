// The order in which a run gets its rows.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/data.h>

#include "rows/collection.h"
#include "rows/subset.h"

namespace trainer::data {

/// The samples over and over. With a key, each epoch has its own order, and each but the first also
/// its own shift. Throws a Refusal if the subset has none of them.
std::unique_ptr<Dataset> epochs_of(std::unique_ptr<Samples> samples, std::optional<Subset> subset,
                                   std::optional<uint64_t> shuffle_key, int64_t length);

/// Endless, and uniform over the vocabulary.
std::unique_ptr<Dataset> synthetic_rows(const DataSetup& setup);

struct Member {
  std::string name;
  std::unique_ptr<Dataset> rows;
  /// Above 0.
  double weight = 1;
};

std::string fingerprint_of(const std::vector<Member>& members);
/// As in Model Zoo: until each member with over 5% of the weight has been read through.
double rows_of_an_epoch(const std::vector<Member>& members);

/// Shuffles the rows of unshuffled members, and mixes them, as Model Zoo's map loader does.
std::unique_ptr<Dataset> in_model_zoos_order(std::vector<Member> members, uint64_t seed);

/// Deals the rows to the members by their weights, as evenly as can be. Each goes through its own
/// epochs.
std::unique_ptr<Dataset> mixture_of(std::vector<Member> members);

/// One pass over each member in turn, as named parts.
std::unique_ptr<Dataset> parts_of(std::vector<Member> members);

}  // namespace trainer::data
