// The ops that end a step: the gradients' norms, and the optimizers' arithmetic.
#include <algorithm>
#include <iterator>

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>

#include "products.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

std::optional<at::Tensor> squared_norms(Engine& /*engine*/, const sdk::SquaredNorms& op) {
  // One call is fast only for tensors of one type.
  Tensors norms(op.tensors.size());
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
    Tensors alike;
    std::ranges::copy_if(op.tensors, std::back_inserter(alike),
                         [=](const at::Tensor& one) { return one.scalar_type() == dtype; });
    const Tensors theirs = alike.empty() ? alike : at::_foreach_norm(alike, 2, at::kFloat);
    for (size_t index = 0, next = 0; index < norms.size(); ++index) {
      norms[index] = op.tensors[index].scalar_type() == dtype ? theirs[next++] : norms[index];
    }
  }
  return at::stack(norms).to(at::kDouble).square_();
}

Stored stored_of(const sdk::Stored& stored) {
  return {data_of(stored.tensor),
          stored.tensor.defined() ? type_of(stored.tensor.scalar_type()) : Type::f32,
          stored.packing};
}

StoredRows rows_of(const sdk::Stored& stored, const sdk::Noise& noise) {
  const Shape sizes = stored.sizes();
  const int64_t columns = sizes.empty() ? 1 : sizes.back();
  return {element_count(sizes) / columns, columns, noise.key, noise.first,
          static_cast<const int64_t*>(data_of(noise.count))};
}

std::optional<std::monostate> adamw(Engine& engine, const sdk::AdamWUpdate& op) {
  // The kernel would read a scalar of another type, or on the host, without complaint.
  const auto is_scalar = [&](const at::Tensor& scalar, at::ScalarType dtype) {
    return is_dense(scalar, dtype) && scalar.device() == op.entries[0].exp_avg.device();
  };
  if (!engine.has(op.features().empty() ? Part::adamw : Part::compact_adamw) ||
      op.entries.empty() ||
      !std::ranges::all_of(op.entries, [](const auto& entry) { return fits(entry); }) ||
      !is_scalar(op.learning_rate, at::kFloat) || !is_scalar(op.gradient_multiplier, at::kFloat) ||
      !is_scalar(op.count, at::kLong) || (op.skip.defined() && !is_scalar(op.skip, at::kBool)) ||
      (op.decay_multiplier.defined() && !is_scalar(op.decay_multiplier, at::kFloat))) {
    return std::nullopt;
  }
  AdamWCall call{.beta1 = op.beta1,
                 .beta2 = op.beta2,
                 .eps = static_cast<float>(op.eps),
                 .eps_before_correction = op.eps_before_correction,
                 .learning_rate = floats_of(op.learning_rate),
                 .gradient_multiplier = floats_of(op.gradient_multiplier),
                 .count = op.count.const_data_ptr<int64_t>(),
                 .skip = static_cast<const bool*>(data_of(op.skip)),
                 .decay_multiplier = floats_of(op.decay_multiplier)};
  std::optional<Type> shadow_type;
  std::vector<AdamWTensor> tensors;
  for (const sdk::AdamWUpdate::Entry& entry : op.entries) {
    const auto& [parameter, exp_avg, exp_avg_sq, weight_decay] = entry;
    const at::Tensor& master = parameter->master();
    if (entry.is_compact()) {
      engine.kernels.update_compact_adamw(
          {call, rows_of({master}, sdk::Noise::of(*parameter, op.count, {})), stored_of({master}),
           stored_of({parameter->gradient()}), stored_of(entry.first_moment()),
           stored_of(entry.second_moment()), static_cast<float>(weight_decay)});
      continue;
    }
    tensors.push_back({floats_of(master), floats_of(parameter->gradient()), floats_of(exp_avg),
                       floats_of(exp_avg_sq), nullptr, master.numel(),
                       static_cast<float>(weight_decay)});
    // A skipped update writes nothing, so the kernel may only refresh a shadow that is current.
    Shadow* const shadow = op.is_last_write ? find_shadow(*parameter) : nullptr;
    if (shadow != nullptr && shadow->version == parameter->version()) {
      const Type type = type_of(shadow->values.scalar_type());
      if (shadow_type.value_or(type) == type) {
        shadow_type = type;
        tensors.back().shadow = shadow->values.data_ptr();
        shadow->version = parameter->version() + 1;
      }
    }
  }
  call.tensors = tensors.data();
  call.tensor_count = std::ssize(tensors);
  call.shadow_type = shadow_type.value_or(Type::f32);
  engine.kernels.update_adamw(call);
  return std::monostate();
}

std::optional<std::monostate> weighted_sums(Engine& engine, const sdk::WeightedSums& op) {
  if (!engine.has(Part::weighted_sums)) {
    return std::nullopt;
  }
  for (const sdk::WeightedSums::Entry& entry : op.entries) {
    if (!entry.is_dense()) {
      sdk::WeightedSums{{entry}, op.skip}.reference();
      continue;
    }
    engine.kernels.add_weighted(
        {rows_of(entry.target, entry.noise), entry.noise.use, stored_of(entry.target),
         stored_of(entry.first), stored_of(entry.second), floats_of(entry.first_factor),
         floats_of(entry.second_factor), static_cast<const bool*>(data_of(op.skip))});
  }
  return std::monostate();
}

// Adding the constant to the polynomial's diagonal spares a copy of the matrices in each iteration.
std::optional<at::Tensor> orthogonalize(Engine& /*engine*/, const sdk::Orthogonalize& op) {
  using Rule = sdk::Orthogonalize;
  at::Tensor result = op.matrices;
  for (int64_t iteration = 0; iteration < op.iterations; ++iteration) {
    const at::Tensor gram = result.bmm(result.transpose(1, 2));
    const at::Tensor polynomial = gram.baddbmm(gram, gram, Rule::b, Rule::c);
    polynomial.diagonal(0, 1, 2).add_(Rule::a);
    // The result keeps the layout of its matrices, so that a tall one needs no transposing.
    result = result.is_contiguous() ? polynomial.bmm(result)
                                    : result.transpose(1, 2).bmm(polynomial).transpose(1, 2);
  }
  return result;
}

}  // namespace

void provide_update_ops(OpTable& ops, Engine& engine) {
  provide(ops, engine, squared_norms, {sdk::SquaredNorms::narrow_feature});
  provide(ops, engine, adamw, {sdk::AdamWUpdate::compact_feature});
  provide(ops, engine, weighted_sums);
  provide(ops, engine, orthogonalize);
}

}  // namespace trainer::cuda
