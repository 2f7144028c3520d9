#include "modelzoo/training_state.h"

#include <algorithm>

#include <trainer/sdk/checkpoint/adapters.h>

#include "modelzoo/config/selection.h"

namespace trainer::mdl::modelzoo {

std::vector<StoredWeight> StoredModel::trained() const {
  std::vector<StoredWeight> adapters = weights;
  std::erase_if(adapters,
                [](const StoredWeight& one) { return !sdk::is_adapter(one.weight.ours); });
  return adapters.empty() ? weights : adapters;
}

void StoredModel::add(sdk::Rearranged& view, const StoredWeight& owner, const StoredArray& array,
                      const StatePath& path, bool is_for_us) const {
  // Adafactor has a mean for each column.
  const bool has_rows = !array.shape.empty() && std::ranges::count(path, "exp_avg_sq_col") == 0;
  add_moved(view, array, path, owner.weight.is_rotated && has_rows ? head_dim : 0, is_for_us);
}

std::vector<WeightGroup> groups_of(const std::vector<StoredWeight>& trained,
                                   ConfigTranslation& books, bool decays_norms) {
  std::vector<Weight> weights(trained.size());
  std::ranges::transform(trained, weights.begin(), &StoredWeight::weight);
  std::vector<WeightGroup> groups;
  for (size_t index = 0;
       const Treatment& treatment : treatments_of(books, Sections(books), weights)) {
    const StoredWeight& one = trained[index++];
    const bool decays =
        one.weight.ours.find("bias") == std::string::npos && (decays_norms || !one.weight.is_norm);
    const auto same = std::ranges::find_if(groups, [&](const WeightGroup& group) {
      return group.tags == treatment.tags && group.rate_scale == treatment.rate_scale &&
             group.decays == decays;
    });
    (same != groups.end()
         ? *same
         : groups.emplace_back(WeightGroup{treatment.tags, treatment.rate_scale, decays}))
        .members.push_back(one);
  }
  std::ranges::stable_sort(groups, {}, [](const WeightGroup& group) {
    return std::pair(!group.decays, group.rate_scale == 1);
  });
  return groups;
}

}  // namespace trainer::mdl::modelzoo
