// The passes over whole weights, gradients and optimizer state, each as one parallel loop.
#include <cmath>
#include <numeric>

#include "tensors.h"

namespace trainer::cpu {
namespace {

// Long enough to stream, and short enough to share out.
constexpr int64_t piece_elements = 1 << 14;

// Calls `visit(first, count)`.
template <class Visit>
void for_pieces(int64_t elements, Visit visit) {
  for (int64_t first = 0; first < elements; first += piece_elements) {
    visit(first, std::min(piece_elements, elements - first));
  }
}

/// Cuts matrices of one shape alike. Calls `visit(part, offset)`, where `part` cuts any of them,
/// and `offset` counts the elements before. Unless one is packed, they are cut as if they were
/// flat.
template <class Visit>
void for_pieces_of(std::initializer_list<Matrix> matrices, Visit visit) {
  const Matrix& shape = *matrices.begin();
  if (std::ranges::all_of(matrices, [](const Matrix& one) {
        return packing_of(one.values.type) == Packing::none;
      })) {
    for_pieces(shape.rows * shape.columns, [&](int64_t first, int64_t count) {
      visit(
          [=](const Matrix& one) {
            return one.values.data != nullptr ? advanced({one.values, 1, count, count}, first)
                                              : one;
          },
          first);
    });
    return;
  }
  const int64_t rows = std::max<int64_t>(1, piece_elements / shape.columns);
  for (int64_t first = 0; first < shape.rows; first += rows) {
    const int64_t count = std::min(rows, shape.rows - first);
    visit(
        [=](const Matrix& one) {
          return one.values.data != nullptr ? rows_of(one, first, count) : one;
        },
        first * shape.columns);
  }
}

Noise noise_of(const sdk::Noise& noise) {
  return noise.count.defined()
             ? Noise{true, sdk::noise_key(noise.key, noise.count.item<int64_t>()), noise.first}
             : Noise();
}

Noise moved(Noise noise, int64_t elements) {
  noise.first += elements;
  return noise;
}

std::optional<at::Tensor> squared_norms(Engine& engine, const sdk::SquaredNorms& op) {
  std::vector<Matrix> pieces;
  std::vector<size_t> ends;
  for (const at::Tensor& tensor : op.tensors) {
    if (!is_dense(tensor, at::kFloat) && !is_dense(tensor, at::kBFloat16)) {
      return std::nullopt;
    }
    const Matrix whole = matrix_of(sdk::Stored{tensor});
    for_pieces_of({whole}, [&](auto part, int64_t /*offset*/) { pieces.push_back(part(whole)); });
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
  for (const sdk::AdamWUpdate::Entry& entry : op.entries) {
    Parameter& parameter = *entry.parameter;
    const AdamWPiece whole{
        matrix_of(sdk::Stored{parameter.master()}),
        matrix_of(sdk::Stored{parameter.gradient()}),
        matrix_of(entry.first_moment()),
        matrix_of(entry.second_moment()),
        entry.is_compact() ? noise_of(sdk::Noise::of(parameter, op.count, {})) : Noise(),
        static_cast<float>(1 - (decay_rate * entry.weight_decay))};
    for_pieces_of({whole.weights, whole.exp_avg, whole.exp_avg_sq}, [&](auto part, int64_t offset) {
      pieces.push_back({part(whole.weights), part(whole.gradients), part(whole.exp_avg),
                        part(whole.exp_avg_sq), moved(whole.noise, offset), whole.shrink});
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
  const auto factor_of = [](const at::Tensor& factor) {
    return factor.defined() ? factor.item<float>() : 1;
  };
  for (const sdk::WeightedSums::Entry& entry : op.entries) {
    if (!entry.is_dense()) {
      sdk::WeightedSums{{entry}, op.skip}.reference();
      continue;
    }
    const WeightedSumPiece whole{matrix_of(entry.target),
                                 matrix_of(entry.first),
                                 entry.second.tensor.defined() ? matrix_of(entry.second) : Matrix(),
                                 factor_of(entry.first_factor),
                                 factor_of(entry.second_factor),
                                 noise_of(entry.noise),
                                 entry.noise.use};
    for_pieces_of({whole.target, whole.first, whole.second}, [&](auto part, int64_t offset) {
      pieces.push_back({part(whole.target), part(whole.first), part(whole.second),
                        whole.first_factor, whole.second_factor, moved(whole.noise, offset),
                        whole.use});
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
    for_pieces(whole.count, [&](int64_t first, int64_t count) {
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
  provide(ops, engine, squared_norms, {sdk::SquaredNorms::narrow_feature});
  provide(ops, engine, adamw, {sdk::AdamWUpdate::compact_feature});
  provide(ops, engine, weighted_sums);
  provide(ops, engine, apply_masks);
  provide(ops, engine, microscale);
}

}  // namespace trainer::cpu
