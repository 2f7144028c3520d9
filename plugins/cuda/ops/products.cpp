#include "products.h"

#include <memory>
#include <utility>

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include "matmul_tuner.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

void attach_shadow(Parameter& parameter, const at::Tensor& padded) {
  Shadow& shadow = shadow_of(parameter);
  shadow.padded = padded;
  shadow.values = padded.narrow(0, 0, parameter.master().size(0));
  shadow.version.reset();
}

void renew(Parameter& parameter) {
  Shadow& shadow = *find_shadow(parameter);
  if (std::exchange(shadow.version, parameter.version()) != parameter.version()) {
    shadow.values.copy_(parameter.master());
  }
}

at::Tensor padded_zeros(at::ScalarType dtype, const at::Tensor& master) {
  Shape shape = master.sizes().vec();
  shape[0] = (shape[0] + fast_multiple - 1) / fast_multiple * fast_multiple;
  return master.new_zeros(shape, dtype);
}

bool has_no_shadow(at::ScalarType dtype, const Parameter& parameter) {
  return dtype == at::kFloat || parameter.is_held_once();
}

const Shadow& current_shadow(at::ScalarType dtype, Parameter& parameter) {
  if (const at::Tensor& values = shadow_of(parameter).values;
      !values.defined() || values.scalar_type() != dtype) {
    const at::Tensor padded = padded_zeros(dtype, parameter.master());
    attach_shadow(parameter, padded);
    int64_t first = 0;
    for (Parameter* member : parameter.members()) {
      const int64_t rows = member->master().size(0);
      attach_shadow(*member, padded.narrow(0, std::exchange(first, first + rows), rows));
    }
  }
  for (Parameter* member : parameter.members()) {
    renew(*member);
  }
  if (parameter.members().empty()) {
    renew(parameter);
  }
  return *find_shadow(parameter);
}

at::Tensor unpacked_weights(const Engine& engine, at::ScalarType dtype, Parameter& parameter) {
  if (!engine.has(Part::unpack)) {
    return parameter.value().to(dtype);
  }
  const at::Tensor& blocks = parameter.master();
  at::Tensor weights = empty_with_width(blocks, parameter.columns(), dtype);
  engine.kernels.unpack({parameter.packing(), blocks.const_data_ptr(),
                         blocks.numel() / blocks.size(-1), parameter.columns(), type_of(dtype),
                         weights.data_ptr()});
  return weights;
}

void multiply_in_aten(const Matmul& matmul) {
  const auto& [left, right, target, accumulates, scale, bias, activated] = matmul;
  at::Tensor result = target;
  const int beta = accumulates ? 1 : 0;
  if (left.is_cpu() && left.scalar_type() != at::kFloat) {
    // The same arithmetic, at a speed that tests can afford on any processor.
    const at::Tensor wide = at::mm(left.to(at::kFloat), right.to(at::kFloat)).mul_(scale);
    accumulates ? result.add_(wide) : result.copy_(bias.defined() ? wide.add_(bias) : wide);
  } else if (result.scalar_type() != left.scalar_type()) {
    // addmm_ refuses mixed types.
    at::addmm_out(result, result, left, right, at::kFloat, beta, scale);
  } else if (bias.defined()) {
    at::addmm_out(result, bias, left, right);
  } else if (accumulates || scale != 1) {
    result.addmm_(left, right, beta, scale);
  } else {
    at::mm_out(result, left, right);
  }
}

}  // namespace

Shadow* find_shadow(Parameter& parameter) {
  return static_cast<Shadow*>(parameter.compute_copy().get());
}

Shadow& shadow_of(Parameter& parameter) {
  if (!parameter.compute_copy()) {
    parameter.compute_copy() = std::make_unique<Shadow>();
  }
  return *find_shadow(parameter);
}

at::Tensor weights_in(const Engine& engine, at::ScalarType dtype, Parameter& parameter) {
  if (parameter.packing() != Packing::none) {
    return unpacked_weights(engine, dtype, parameter);
  }
  return has_no_shadow(dtype, parameter) ? parameter.master().to(dtype)
                                         : current_shadow(dtype, parameter).values;
}

at::Tensor padded_weights_in(at::ScalarType dtype, Parameter& parameter) {
  if (!has_no_shadow(dtype, parameter)) {
    return current_shadow(dtype, parameter).padded;
  }
  const at::Tensor& master = parameter.master();
  if (dtype == at::kFloat || master.size(0) % fast_multiple == 0) {
    return master.to(dtype);
  }
  at::Tensor padded = padded_zeros(dtype, master);
  padded.narrow(0, 0, master.size(0)).copy_(master);
  return padded;
}

void multiply(const Engine& engine, const Matmul& matmul) {
  const auto plain = [&engine](const Matmul& one) {
    multiply_in_aten(one);
    if (one.activated.defined()) {
      engine.kernels.activate({.function = Function::gelu_tanh,
                               .input = matrix_of(one.result),
                               .result = one.activated.data_ptr()});
    }
  };
  engine.tuner != nullptr ? engine.tuner->run(matmul, plain) : plain(matmul);
}

void add_low_rank(const Engine& engine, const at::Tensor& features, Parameter& weight,
                  const at::Tensor& outputs) {
  multiply(engine, {features, weights_in(engine, outputs.scalar_type(), weight).t(), outputs,
                    /*accumulates=*/true});
}

void add_product(const Engine& engine, const at::Tensor& left, const at::Tensor& right,
                 const Parameter::GradientTarget& sum) {
  multiply(engine, {left, right, sum.tensor, !sum.overwrite});
}

}  // namespace trainer::cuda
