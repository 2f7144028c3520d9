// The gradient norm and the optimizer's pass, each as one parallel loop over all tensors.
#include <cmath>

#include <ATen/ops/scalar_tensor.h>

#include "tensors.h"

namespace trainer::cpu {
namespace {

// Calls `visit(first, count)` for pieces long enough to stream, and short enough to share out.
template <class Visit>
void for_pieces(const at::Tensor& tensor, Visit visit) {
  constexpr int64_t piece = 1 << 14;
  for (int64_t first = 0; first < tensor.numel(); first += piece) {
    visit(first, std::min(piece, tensor.numel() - first));
  }
}

std::optional<at::Tensor> squared_norm(Engine& engine, const sdk::SquaredNorm& op) {
  std::vector<std::span<const float>> pieces;
  for (const at::Tensor& tensor : op.tensors) {
    if (!is_dense(tensor, at::kFloat)) {
      return std::nullopt;
    }
    for_pieces(tensor, [&, values = floats_of(tensor)](int64_t first, int64_t count) {
      pieces.emplace_back(values + first, count);
    });
  }
  double sum = 0;
  engine.times.measure("gradient norm", [&] { sum = engine.kernels.squared_norm(pieces); });
  engine.times.mark_step();
  return at::scalar_tensor(sum, at::kDouble);
}

std::optional<std::monostate> adamw(Engine& engine, const sdk::AdamWUpdate& op) {
  const auto rate = op.learning_rate.item<double>();
  std::vector<AdamWPiece> pieces;
  for (const auto& [parameter, exp_avg, exp_avg_sq, weight_decay] : op.entries) {
    const at::Tensor& master = parameter->master();
    if (!is_dense(master, at::kFloat) || !is_dense(exp_avg, at::kFloat, master.sizes()) ||
        !is_dense(exp_avg_sq, at::kFloat, master.sizes())) {
      return std::nullopt;
    }
    const AdamWPiece whole{floats_of(master),  floats_of(parameter->gradient()),
                           floats_of(exp_avg), floats_of(exp_avg_sq),
                           master.numel(),     static_cast<float>(1 - (rate * weight_decay))};
    for_pieces(master, [&](int64_t first, int64_t count) {
      pieces.push_back({whole.weights + first, whole.gradients + first, whole.exp_avg + first,
                        whole.exp_avg_sq + first, count, whole.shrink});
    });
  }
  const auto updates = op.count.item<double>();
  const AdamWCall call{.pieces = pieces,
                       .beta1 = op.beta1,
                       .beta2 = op.beta2,
                       .eps = static_cast<float>(op.eps),
                       .gradient_multiplier = op.gradient_multiplier.item<float>(),
                       .step_size = static_cast<float>(rate / (1 - std::pow(op.beta1, updates))),
                       .inverse_root_correction =
                           static_cast<float>(1 / std::sqrt(1 - std::pow(op.beta2, updates)))};
  engine.times.measure("adamw", [&] { engine.kernels.adamw(call); });
  return std::monostate();
}

}  // namespace

void provide_update_ops(OpTable& ops, Engine& engine) {
  provide(ops, engine, squared_norm);
  provide(ops, engine, adamw);
}

}  // namespace trainer::cpu
