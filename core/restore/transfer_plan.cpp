#include "restore/transfer_plan.h"

#include <algorithm>
#include <map>
#include <tuple>

#include <trainer/sdk/checkpoint/box.h>

namespace trainer {

TransferPlan plan_transfers(std::span<const Holding> needs, std::span<const Holding> offers) {
  std::map<StatePath, std::vector<const Holding*>> by_path;
  for (const Holding& offer : offers) {
    by_path[offer.path].push_back(&offer);
  }
  // Sort by array, so that workers with different slices of one are served at the same time.
  std::multimap<StatePath, const Holding*> in_order;
  for (const Holding& need : needs) {
    in_order.emplace(need.path, &need);
  }
  std::map<int, int64_t> sent;
  TransferPlan plan;
  for (const auto& entry : in_order) {
    const Holding& need = *entry.second;
    std::vector<const Holding*> sources = by_path[need.path];
    std::erase_if(sources,
                  [&](const Holding* offer) { return !sdk::overlaps(offer->box, need.box); });
    std::ranges::stable_sort(sources, {}, [&](const Holding* offer) {
      return std::tuple(offer->rank != need.rank, !offer->is_in_memory, sent[offer->rank]);
    });
    std::vector<Slice> missing{need.box};
    for (const Holding* offer : sources) {
      for (const Slice& box : missing) {
        if (sdk::overlaps(box, offer->box)) {
          plan.transfers.push_back({&need, offer, sdk::overlap(box, offer->box)});
          sent[offer->rank] += element_count(plan.transfers.back().box.extent);
        }
      }
      missing = sdk::without(missing, offer->box);
    }
    if (!missing.empty()) {
      return {.unmet = Holding{need.rank, need.path, missing.front()}};
    }
  }
  return plan;
}

}  // namespace trainer
