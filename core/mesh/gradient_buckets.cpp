#include "mesh/gradient_buckets.h"

#include <algorithm>
#include <set>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "mesh/binding.h"

namespace trainer {
namespace {

// 16 MiB: long enough to fill a network, and short enough for most to overlap the backward pass.
constexpr int64_t full_bucket = int64_t{1} << 22U;
constexpr int64_t alignment = 64;

struct Holder {
  Parameter* parameter;
  Shape sizes;
  size_t first_block;
};

/// Lists the gradient holders in the order in which the backward pass completes them.
std::vector<Holder> list_holders(const Layout& layout, bool fused) {
  std::vector<Holder> holders;
  std::set<const Parameter*> seen;
  for (size_t block = 0; block < layout.blocks().size(); ++block) {
    for (Parameter* handle : layout.handles_of(*layout.blocks()[block])) {
      for (Parameter* holder : fused ? gradient_holders(*handle) : members_of(*handle)) {
        if (holder->trainable() && seen.insert(holder).second) {
          holders.push_back({holder, fused ? part_sizes(*holder) : holder->slice().extent, block});
        }
      }
    }
  }
  std::ranges::reverse(holders);
  // Stages meet the parameters that they share in different orders, and must lay them out alike.
  const auto shared = std::ranges::stable_partition(holders, [&](const Holder& holder) {
    return layout.of(*holder.parameter).stages.size() == 1;
  });
  std::ranges::sort(shared, {}, [](const Holder& holder) { return holder.parameter->name(); });
  return holders;
}

}  // namespace

GradientBuckets::GradientBuckets(const Layout& layout, c10::Device device, bool fused) {
  struct Room {
    Holder holder;
    size_t bucket;
    int64_t first;
  };
  std::vector<Room> rooms;
  std::map<std::pair<const Group*, at::ScalarType>, size_t> filling;
  for (const Holder& holder : list_holders(layout, fused)) {
    const Placement& placement = layout.of(*holder.parameter);
    const at::ScalarType dtype = holder.parameter->gradient_type();
    if (placement.summed_over->size() == 1) {
      gradients_[holder.parameter] = at::empty(holder.sizes, at::device(device).dtype(dtype));
      continue;
    }
    const auto [open, is_new] = filling.try_emplace({placement.summed_over, dtype});
    if (is_new || buckets_[open->second].elements >= full_bucket) {
      open->second = buckets_.size();
      buckets_.push_back({.workers = placement.summed_over,
                          .spans_stages = placement.stages.size() > 1,
                          .dtype = dtype});
    }
    Bucket& bucket = buckets_[open->second];
    rooms.push_back({holder, open->second, bucket.elements});
    bucket.block = holder.first_block;
    bucket.elements += (element_count(holder.sizes) + alignment - 1) / alignment * alignment;
  }

  for (Bucket& bucket : buckets_) {
    bucket.values = at::zeros({bucket.elements}, at::device(device).dtype(bucket.dtype));
  }
  for (const auto& [holder, bucket, first] : rooms) {
    // The gradient must not be a view, because views share a version counter.
    gradients_[holder.parameter] = buckets_[bucket]
                                       .values.narrow(0, first, element_count(holder.sizes))
                                       .view(holder.sizes)
                                       .variable_data();
  }
}

void GradientBuckets::passed(size_t block) {
  for (Bucket& bucket : buckets_) {
    if (bucket.block == block && !bucket.spans_stages) {
      bucket.wait = bucket.workers->begin_sum(bucket.values);
    }
  }
}

void GradientBuckets::abandon() {
  for (Bucket& bucket : buckets_) {
    bucket.wait = {};
  }
}

void GradientBuckets::finish() {
  for (Bucket& bucket : buckets_) {
    if (!bucket.wait) {
      bucket.wait = bucket.workers->begin_sum(bucket.values);
    }
  }
  for (Bucket& bucket : buckets_) {
    std::exchange(bucket.wait, {})();
  }
}

}  // namespace trainer
