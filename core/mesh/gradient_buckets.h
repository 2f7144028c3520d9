// The memory of the gradients that a worker keeps, laid out so that one collective sums many.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "mesh/layout.h"

namespace trainer {

class GradientBuckets {
 public:
  /// With `fused`, the members of a fused handle share its gradient.
  GradientBuckets(const Layout& layout, c10::Device device, bool fused);

  /// `holder` must be one of the `gradient_holders`.
  at::Tensor gradient_of(const Parameter& holder) const { return gradients_.at(&holder); }

  /// The last micro-batch has passed back through this block of the stage. Begins to sum the
  /// buckets which that completes.
  void passed(size_t block);
  /// Sums the rest, and waits for all.
  void finish();
  /// Forgets the sums that a failed step has begun.
  void abandon();

 private:
  struct Bucket {
    Group* workers = nullptr;
    /// The block that writes to it last.
    size_t block = 0;
    /// The other stage is far from ready when this one is, so the sum waits for `finish`.
    bool spans_stages = false;
    at::ScalarType dtype = at::kFloat;
    int64_t elements = 0;
    at::Tensor values;
    Group::Wait wait;
  };

  std::vector<Bucket> buckets_;
  std::map<const Parameter*, at::Tensor> gradients_;
};

}  // namespace trainer
