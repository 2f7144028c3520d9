#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <trainer/api/export.h>

namespace trainer {

/// Workers that call the same collectives in the same order. Host-owned.
class TRAINER_API Group {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Replaces `values` by their sum over the workers.
  virtual void sum(const at::Tensor& values) = 0;
  /// The workers' parts, joined along `axis` by rank.
  virtual at::Tensor gather(const at::Tensor& part, int64_t axis) = 0;

 protected:
  ~Group() = default;
};

}  // namespace trainer
