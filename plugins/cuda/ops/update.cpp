// The ops that end a step: the gradients' norms, and the optimizers' arithmetic.
#include <algorithm>

#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>

#include "products.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

std::optional<at::Tensor> squared_norms(Engine& /*engine*/, const sdk::SquaredNorms& op) {
  return at::stack(at::_foreach_norm(op.tensors, 2)).to(at::kDouble).square_();
}

std::optional<std::monostate> adamw(Engine& engine, const sdk::AdamWUpdate& op) {
  // The kernel would read a scalar of another type, or on the host, without complaint.
  const auto is_scalar = [&](const at::Tensor& scalar, at::ScalarType dtype) {
    return is_dense(scalar, dtype) && scalar.device() == op.entries[0].exp_avg.device();
  };
  if (!engine.has(Part::adamw) || op.entries.empty() ||
      !std::ranges::all_of(op.entries, [](const auto& entry) { return fits(entry); }) ||
      !is_scalar(op.learning_rate, at::kFloat) || !is_scalar(op.gradient_multiplier, at::kFloat) ||
      !is_scalar(op.count, at::kLong) || (op.skip.defined() && !is_scalar(op.skip, at::kBool)) ||
      (op.decay_multiplier.defined() && !is_scalar(op.decay_multiplier, at::kFloat))) {
    return std::nullopt;
  }
  std::optional<Type> shadow_type;
  std::vector<AdamWTensor> tensors;
  for (const auto& [parameter, exp_avg, exp_avg_sq, weight_decay] : op.entries) {
    const at::Tensor& master = parameter->master();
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
  engine.kernels.update_adamw({.tensors = tensors.data(),
                               .tensor_count = std::ssize(tensors),
                               .shadow_type = shadow_type.value_or(Type::f32),
                               .beta1 = op.beta1,
                               .beta2 = op.beta2,
                               .eps = static_cast<float>(op.eps),
                               .eps_before_correction = op.eps_before_correction,
                               .learning_rate = floats_of(op.learning_rate),
                               .gradient_multiplier = floats_of(op.gradient_multiplier),
                               .count = op.count.const_data_ptr<int64_t>(),
                               .skip = static_cast<const bool*>(data_of(op.skip)),
                               .decay_multiplier = floats_of(op.decay_multiplier)});
  return std::monostate();
}

std::optional<std::monostate> weighted_sums(Engine& engine, const sdk::WeightedSums& op) {
  if (!engine.has(Part::weighted_sums)) {
    return std::nullopt;
  }
  for (const sdk::WeightedSums::Entry& entry : op.entries) {
    const auto is_plain = [&](const at::Tensor& tensor) {
      return is_dense(tensor, at::kFloat, entry.target.sizes()) ||
             is_dense(tensor, at::kBFloat16, entry.target.sizes());
    };
    if (!is_plain(entry.target) || !is_plain(entry.first) || !is_plain(entry.second)) {
      sdk::WeightedSums{{entry}, op.skip}.reference();
      continue;
    }
    const auto term = [](const at::Tensor& values, const at::Tensor& factor) {
      return WeightedSum::Term{type_of(values.scalar_type()), values.const_data_ptr(),
                               floats_of(factor)};
    };
    engine.kernels.add_weighted({.count = entry.target.numel(),
                                 .first = term(entry.first, entry.first_factor),
                                 .second = term(entry.second, entry.second_factor),
                                 .target_type = type_of(entry.target.scalar_type()),
                                 .target = entry.target.data_ptr(),
                                 .skip = static_cast<const bool*>(data_of(op.skip))});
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
  provide(ops, engine, squared_norms);
  provide(ops, engine, adamw);
  provide(ops, engine, weighted_sums);
  provide(ops, engine, orthogonalize);
}

}  // namespace trainer::cuda
