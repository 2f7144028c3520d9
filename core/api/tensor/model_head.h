// A model's last layer on one micro-batch, as `LinearLayer::cross_entropy` offers it to the host.
#pragma once

#include <algorithm>
#include <cstdint>

#include <ATen/core/Tensor.h>

namespace trainer {

struct Pass;

/// The generalised Jensen-Shannon divergence of a student's probabilities p from a teacher's q:
/// beta KL(q, m) + (1 - beta) KL(p, m), where m = beta q + (1 - beta) p. At a `beta` of 0 it is the
/// forward KL(q, p) instead, and at 1 the reverse KL(p, q).
struct DivergenceKind {
  double beta = 0;
  /// Divides the logits of both.
  double temperature = 1;
};

/// So many tokens' logits are compared with a teacher's at a time.
inline int64_t tokens_per_divergence(int64_t vocabulary) {
  return std::max<int64_t>(512, (int64_t{1} << 23U) / vocabulary);
}

/// Its tokens are those of `Batch::target_rows`, or else all of the micro-batch's in their order.
/// Each `weights` is fp32 with an element for each, and may be negative. A loss must get the
/// gradient in `Pass::loss_gradient`.
class ModelHead {
 public:
  virtual const Pass& pass() const = 0;

  /// Of the tokens' targets, in fp32 and outside autograd.
  virtual at::Tensor log_probabilities(double temperature) const = 0;
  /// The same for other targets: int64, with one for each token.
  virtual at::Tensor log_probabilities_of(const at::Tensor& targets, double temperature) const = 0;
  /// Minus their weighted sum, as a loss.
  virtual at::Tensor cross_entropy(const at::Tensor& weights, double temperature) const = 0;
  /// The weighted sum over the tokens, as a loss. `teacher` has the same micro-batch.
  virtual at::Tensor divergence(const ModelHead& teacher, const DivergenceKind& kind,
                                const at::Tensor& weights) const = 0;
  /// [count, vocabulary], under their soft cap and outside autograd.
  virtual at::Tensor logits(int64_t first, int64_t count) const = 0;

 protected:
  ~ModelHead() = default;
};

}  // namespace trainer
