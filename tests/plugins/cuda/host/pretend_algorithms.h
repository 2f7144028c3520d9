// Stands in for cuBLASLt's algorithms, with a clock that says what the test wants.
#pragma once

#include <stdexcept>
#include <utility>

#include <ATen/ops/gelu.h>

#include "ops/matmul.h"

namespace trainer::cuda {

/// The first two are right, and round differently. The others seem the fastest of all, but one
/// leaves out a part of each sum, one ignores what the result held, and one is refused.
class PretendAlgorithms final : public MatmulAlgorithms {
 public:
  /// Of the right ones, only this one is faster than the plain call.
  explicit PretendAlgorithms(int64_t fast) : fast_(fast) {}

  std::string version() const override { return "pretence"; }
  int count(const Matmul& matmul) override { return matmul.accumulates ? 5 : 4; }

  void run(const Matmul& matmul, int algorithm) override {
    if (algorithm == refused) {
      throw std::runtime_error("not supported");
    }
    last_ = algorithm;
    const at::Tensor left = matmul.left.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
    if (algorithm == short_sums) {
      left.slice(1, left.size(1) / 2).zero_();
    }
    const double rounding = algorithm == 0 ? 1.0002 : 0.9998;
    const at::Tensor sums = left.mm(matmul.right.to(at::kFloat)).mul_(matmul.scale * rounding);
    if (matmul.bias.defined()) {
      sums.add_(matmul.bias);
    }
    matmul.accumulates&& algorithm != forgetful ? matmul.result.add_(sums)
                                                : matmul.result.copy_(sums);
    if (matmul.activated.defined()) {
      matmul.activated.copy_(at::gelu(sums, "tanh"));
    }
  }

  double seconds_of(const std::function<void()>& work) override {
    last_ = plain;
    work();
    if (last_ == plain) {
      return 3;
    }
    return last_ >= short_sums ? 1 : (last_ == fast_ ? 2 : 4);
  }

 private:
  static constexpr int plain = -1;
  static constexpr int short_sums = 2;
  static constexpr int refused = 3;
  static constexpr int forgetful = 4;

  int64_t fast_;
  int last_ = plain;
};

}  // namespace trainer::cuda
