// Choosing the elements to keep. All tensors here have a parameter's whole shape.
#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

#include <trainer/api/options.h>
#include <trainer/api/tensor/parameter.h>

namespace trainer::transforms {

/// How many of `count` elements a sparsity keeps. It rounds as Model Zoo does, in fp32.
int64_t kept_of(float sparsity, int64_t count);

/// The sets within which elements compete to be kept: the whole tensor, blocks of rows or of
/// columns, or the runs of an N:M pattern.
class Contest {
 public:
  static void declare_options(Options& options);
  explicit Contest(const Options& options);

  /// Refuses a parameter that does not divide into the sets.
  void check(const Parameter& parameter) const;

  bool has_pattern() const { return run_ > 0; }
  float sparsity_of_pattern() const;
  int64_t set_count(const at::Tensor& like) const;
  /// How many elements are kept in each set.
  int64_t places(float sparsity, const at::Tensor& like) const;
  /// Marks the `count` largest scores in each set; of equal ones, the first.
  at::Tensor winners(const at::Tensor& scores, int64_t count) const;

 private:
  const Options* options_;
  int64_t row_blocks_ = 1;
  int64_t column_blocks_ = 1;
  /// N and M.
  int64_t kept_in_run_ = 0;
  int64_t run_ = 0;
};

/// Uniform noise that depends only on the key and the element.
at::Tensor noise_like(const at::Tensor& like, uint64_t key);

/// Spreads the kept elements evenly over rows and columns.
at::Tensor checkerboard_like(const at::Tensor& like, float sparsity);

}  // namespace trainer::transforms
