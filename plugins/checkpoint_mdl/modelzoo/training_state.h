// Converts all of a checkpoint but the weights: the optimizer, the masks and the counters.
#pragma once

#include <cstdint>
#include <vector>

#include <trainer/sdk/checkpoint/rearranged.h>

#include "modelzoo/config/sections.h"
#include "modelzoo/weights.h"

namespace trainer::mdl::modelzoo {

/// Appended to the name of a weight, it names the booleans that say which elements are trained.
constexpr std::string_view selection_suffix = "_requires_grad";

/// The slot under which that transform of ours keeps its masks.
inline std::string slot_of_masks(std::string_view transform) {
  return transform == "sparsity" ? "mask" : "requires_grad";
}

struct StoredWeight {
  Weight weight;
  const StoredArray* array = nullptr;
  /// These are set only when Model Zoo's checkpoint is read, and either may be null.
  const StoredArray* mask = nullptr;
  const StoredArray* selection = nullptr;
};

struct StoredModel {
  /// In Model Zoo's order.
  std::vector<StoredWeight> weights;
  int64_t head_dim = 0;

  /// The weights that are trained: the adapters if there are any, and otherwise all.
  std::vector<StoredWeight> trained() const;
  /// Adds an array that belongs to a weight, with its rows reordered as those of the weight are.
  void add(sdk::Rearranged& view, const StoredWeight& owner, const StoredArray& array,
           const StatePath& path, bool is_for_us) const;
};

/// The weights that share a group of Model Zoo's optimizer.
struct WeightGroup {
  std::set<std::string> tags;
  double rate_scale = 1;
  bool decays = true;
  std::vector<StoredWeight> members;
};

/// Returns the groups in the order in which Model Zoo makes them, without empty ones. `books` has
/// the model's options.
std::vector<WeightGroup> groups_of(const std::vector<StoredWeight>& trained,
                                   ConfigTranslation& books, bool decays_norms);

/// Adds Model Zoo's state under our names. What cannot be converted gets a caveat in the view's
/// facts.
void add_state_for_us(sdk::Rearranged& view, CheckpointReader& theirs, const StoredModel& model,
                      ConfigTranslation& books);

/// Adds our state under Model Zoo's names, and warns of what it leaves out.
void add_state_for_them(sdk::Rearranged& view, CheckpointReader& ours, const StoredModel& model);

}  // namespace trainer::mdl::modelzoo
