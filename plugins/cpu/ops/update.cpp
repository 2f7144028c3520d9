// The passes over whole weights, gradients and optimizer state, each as one parallel loop.
#include <array>
#include <cmath>
#include <numeric>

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

std::optional<at::Tensor> squared_norms(Engine& engine, const sdk::SquaredNorms& op) {
  std::vector<std::span<const float>> pieces;
  std::vector<size_t> ends;
  for (const at::Tensor& tensor : op.tensors) {
    if (!is_dense(tensor, at::kFloat)) {
      return std::nullopt;
    }
    for_pieces(tensor, [&, values = floats_of(tensor)](int64_t first, int64_t count) {
      pieces.emplace_back(values + first, count);
    });
    ends.push_back(pieces.size());
  }
  std::vector<float> sums(pieces.size());
  engine.times.measure("gradient norm", [&] { engine.kernels.squared_norms(pieces, sums.data()); });
  engine.times.mark_step();

  at::Tensor result = at::empty({std::ssize(ends)}, at::kDouble);
  for (size_t index = 0; index < ends.size(); ++index) {
    result.mutable_data_ptr<double>()[index] = std::accumulate(
        sums.data() + (index == 0 ? 0 : ends[index - 1]), sums.data() + ends[index], 0.0);
  }
  return result;
}

std::optional<std::monostate> adamw(Engine& engine, const sdk::AdamWUpdate& op) {
  if (!std::ranges::all_of(op.entries, [](const auto& entry) { return fits(entry); })) {
    return std::nullopt;
  }
  if (op.skip.defined() && op.skip.item<bool>()) {
    return std::monostate();
  }
  const auto rate = op.learning_rate.item<double>();
  const double decay_rate =
      rate * (op.decay_multiplier.defined() ? op.decay_multiplier.item<double>() : 1);
  std::vector<AdamWPiece> pieces;
  for (const auto& [parameter, exp_avg, exp_avg_sq, weight_decay] : op.entries) {
    const at::Tensor& master = parameter->master();
    const AdamWPiece whole{floats_of(master),  floats_of(parameter->gradient()),
                           floats_of(exp_avg), floats_of(exp_avg_sq),
                           master.numel(),     static_cast<float>(1 - (decay_rate * weight_decay))};
    for_pieces(master, [&](int64_t first, int64_t count) {
      pieces.push_back({whole.weights + first, whole.gradients + first, whole.exp_avg + first,
                        whole.exp_avg_sq + first, count, whole.shrink});
    });
  }
  const auto updates = op.count.item<double>();
  const double root_correction = std::sqrt(1 - std::pow(op.beta2, updates));
  const AdamWCall call{
      .pieces = pieces,
      .beta1 = op.beta1,
      .beta2 = op.beta2,
      .eps = static_cast<float>(op.eps_before_correction ? op.eps / root_correction : op.eps),
      .gradient_multiplier = op.gradient_multiplier.item<float>(),
      .step_size = static_cast<float>(rate / (1 - std::pow(op.beta1, updates))),
      .inverse_root_correction = static_cast<float>(1 / root_correction)};
  engine.times.measure("adamw", [&] { engine.kernels.adamw(call); });
  return std::monostate();
}

std::optional<std::monostate> weighted_sums(Engine& engine, const sdk::WeightedSums& op) {
  std::vector<WeightedSumPiece> pieces;
  for (const auto& [target, first, second, first_factor, second_factor] : op.entries) {
    const auto is_plain = [&, sizes = target.sizes()](const at::Tensor& tensor) {
      return is_dense(tensor, at::kFloat, sizes) || is_dense(tensor, at::kBFloat16, sizes);
    };
    if (!is_plain(target) || !is_plain(first) || !is_plain(second)) {
      sdk::WeightedSums{{{target, first, second, first_factor, second_factor}}, op.skip}
          .reference();
      continue;
    }
    const std::array whole{values_of(target), values_of(first), values_of(second)};
    const std::array factors{first_factor.item<float>(), second_factor.item<float>()};
    for_pieces(target, [&](int64_t offset, int64_t count) {
      const auto part = [&](size_t index) { return advanced({whole.at(index)}, offset).values; };
      pieces.push_back({part(0), part(1), part(2), count, factors[0], factors[1]});
    });
  }
  if (!op.skip.defined() || !op.skip.item<bool>()) {
    engine.times.measure("weighted sums", [&] { engine.kernels.weighted_sums(pieces); });
  }
  return std::monostate();
}

std::optional<std::monostate> apply_masks(Engine& engine, const sdk::ApplyMasks& op) {
  std::vector<MaskPiece> pieces;
  for (const sdk::ApplyMasks::Entry& entry : op.entries) {
    const at::IntArrayRef sizes = entry.values.sizes();
    if (!is_dense(entry.values, at::kFloat) || !is_dense(entry.kept, at::kBool, sizes) ||
        (entry.others.defined() && !is_dense(entry.others, at::kFloat, sizes))) {
      sdk::ApplyMasks{{entry}}.reference();
      continue;
    }
    const MaskPiece whole{floats_of(entry.values), entry.kept.const_data_ptr<bool>(),
                          floats_of(entry.others), entry.values.numel()};
    for_pieces(entry.values, [&](int64_t first, int64_t count) {
      pieces.push_back({whole.values + first, whole.kept + first,
                        whole.others != nullptr ? whole.others + first : nullptr, count});
    });
  }
  engine.times.measure("masks", [&] { engine.kernels.apply_masks(pieces); });
  return std::monostate();
}

std::optional<at::Tensor> microscale(Engine& engine, const sdk::Microscale& op) {
  if (!is_dense(op.values, at::kFloat) || op.values.dim() == 0) {
    return std::nullopt;
  }
  at::Tensor result = empty_like(op.values);
  engine.times.measure("microscale", [&] {
    engine.kernels.microscale({matrix_of(op.values), floats_of(result), op.mantissa_bits,
                               op.least_exponent, op.most_exponent,
                               static_cast<float>(op.largest)});
  });
  return result;
}

}  // namespace

void provide_update_ops(OpTable& ops, Engine& engine) {
  provide(ops, engine, squared_norms);
  provide(ops, engine, adamw);
  provide(ops, engine, weighted_sums);
  provide(ops, engine, apply_masks);
  provide(ops, engine, microscale);
}

}  // namespace trainer::cpu
