#include <trainer/sdk/conformance/comparison.h>

#include <algorithm>
#include <cmath>
#include <format>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/core/GradMode.h>

namespace trainer::sdk {
namespace {

NamedTensors run(const OpTable& table, const Scenario& scenario, const Trial& trial) {
  const c10::AutoGradMode with_graph(true);
  Side side(table, trial);
  scenario(side);
  return side.results();
}

}  // namespace

Side::Side(const OpTable& table, const Trial& trial)
    : ops(table),
      dtype(trial.dtype),
      matmul(trial.matmul),
      device_(trial.device),
      alignment_(trial.alignment),
      choices_(trial.seed),
      values_(at::detail::createCPUGenerator(trial.seed)) {}

int64_t Side::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(choices_() % (high - low + 1));
}

int64_t Side::width(int64_t most) {
  return (between(1, most) + alignment_ - 1) / alignment_ * alignment_;
}

at::Tensor Side::normal(at::IntArrayRef sizes) {
  return at::empty(sizes, at::kFloat).normal_(0, 1, values_).to(device_);
}

at::Tensor Side::uniform(at::IntArrayRef sizes) {
  return at::empty(sizes, at::kFloat).uniform_(0, 1, values_).to(device_);
}

at::Tensor Side::ids(at::IntArrayRef sizes, int64_t limit) {
  return at::empty(sizes, at::kLong).random_(limit, values_).to(device_);
}

at::Tensor Side::scalar(double value, at::ScalarType type) const {
  return at::scalar_tensor(value, at::device(device_).dtype(type));
}

DropoutMask Side::mask(int64_t rows, double probability) {
  return {probability, ids({rows}, INT64_MAX), choices_(), choices_()};
}

at::Tensor Side::input(const std::string& name, at::IntArrayRef sizes, at::ScalarType type,
                       double deviation) {
  return inputs_[name] = normal(sizes).mul(deviation).to(type).requires_grad_(true);
}

Parameter* Side::parameter(const std::string& name, const Shape& shape, double deviation) {
  Parameter& added = parameters_.emplace_back(name, shape, Role::attention, nullptr);
  const at::Tensor master = normal(shape).mul(deviation);
  added.bind(master, master.new_full(shape, NAN));
  return &added;
}

Parameter* Side::compact_parameter(const std::string& name, const Shape& shape, double deviation) {
  Parameter& added = parameters_.emplace_back(name, shape, Role::attention, nullptr);
  const at::Tensor master = normal(shape).mul(deviation);
  if (dtype == at::kBFloat16 && flag()) {
    added.hold_once(dtype, dtype);
    added.bind(master.to(dtype), master.new_full(shape, NAN, dtype));
  } else {
    added.freeze();
    added.hold_packed(flag() ? Packing::nf4 : Packing::int8);
    added.bind(packed(master, added.packing()).tensor, {});
  }
  return &added;
}

Stored Side::packed(const at::Tensor& values, Packing packing) const {
  const at::Tensor on_host = values.cpu().contiguous();
  const at::Tensor bytes = at::empty(trainer::packed(values.sizes().vec(), packing), at::kByte);
  pack_rows(packing, {on_host.const_data_ptr<float>(), static_cast<size_t>(on_host.numel())},
            values.size(-1), static_cast<std::byte*>(bytes.data_ptr()));
  return {bytes.to(device_), packing, values.size(-1)};
}

void Side::output(const std::string& name, const at::Tensor& tensor) {
  record(name, tensor);
  const at::Tensor term = tensor.to(at::kFloat).mul(normal(tensor.sizes())).sum();
  objective_ = objective_.defined() ? objective_.add(term) : term;
}

void Side::record(const std::string& name, const at::Tensor& tensor) {
  results_[name] = tensor.detach().cpu().clone();
}

NamedTensors Side::results() {
  if (objective_.defined()) {
    objective_.backward();
  }
  for (const auto& [name, tensor] : inputs_) {
    if (tensor.grad().defined()) {
      record(name + " gradient", tensor.grad());
    }
  }
  for (Parameter& parameter : parameters_) {
    if (parameter.trainable()) {
      record(parameter.name() + " gradient", parameter.gradient());
    }
  }
  return results_;
}

double relative_error(const at::Tensor& actual, const at::Tensor& expected, double least) {
  if (actual.sizes() != expected.sizes()) {
    return INFINITY;
  }
  const at::Tensor wide = expected.cpu().to(at::kDouble);
  return actual.cpu().to(at::kDouble).sub(wide).abs().max().item<double>() /
         std::max(wide.abs().max().item<double>(), least);
}

std::string find_disagreement(const OpTable& table, const Scenario& scenario, const Trial& trial) {
  // A value that lies between two 8-bit ones may be rounded to either.
  const double tolerance = trial.dtype == at::kFloat && !trial.matmul.quantizes() ? 2e-5 : 2e-2;
  // The scenarios' values are of order 1, but some gradients cancel to nothing.
  constexpr double least = 0.1;
  const NamedTensors expected = run(OpTable(OpTable::Fallbacks::silent), scenario, trial);
  const NamedTensors actual = run(table, scenario, trial);
  for (const auto& [name, tensor] : expected) {
    const auto found = actual.find(name);
    if (found == actual.end()) {
      return std::format("'{}' is missing", name);
    }
    if (const double error = relative_error(found->second, tensor, least); !(error <= tolerance)) {
      return std::format("'{}' {} is off by {:.2g} of its size", name,
                         describe(tensor.sizes().vec()), error);
    }
  }
  return "";
}

}  // namespace trainer::sdk
