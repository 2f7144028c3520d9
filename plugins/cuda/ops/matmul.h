// One matmul, and the library's other ways to run it.
#pragma once

#include <functional>
#include <string>

#include <ATen/core/Tensor.h>

namespace trainer::cuda {

/// result = scale left right + bias, summed in fp32, and outside autograd.
struct Matmul {
  at::Tensor left;
  at::Tensor right;
  /// It has the type of the other two, or fp32.
  at::Tensor result;
  /// Adds to the result, and does not overwrite it.
  bool accumulates = false;
  double scale = 1;
  /// These two may be undefined, and must be with either of the two above.
  at::Tensor bias;
  /// Gets the result's GELU, in the tanh form. Both are contiguous.
  at::Tensor activated;

  /// All that an algorithm's fitness and speed depend on.
  std::string key() const;
};

/// They take 16-bit matrices whose rows or columns are contiguous, and that begin aligned.
class MatmulAlgorithms {
 public:
  virtual ~MatmulAlgorithms() = default;

  /// Names the device and the library. While it is the same, so are the algorithms' numbers.
  virtual std::string version() const = 0;
  virtual int count(const Matmul& matmul) = 0;
  /// Throws if the library refuses.
  virtual void run(const Matmul& matmul, int algorithm) = 0;
  /// The time that the device takes for what `work` queues.
  virtual double seconds_of(const std::function<void()>& work) = 0;
};

}  // namespace trainer::cuda
