#include "comparison.h"

#include <array>
#include <cmath>

#include <ATen/Context.h>

#include "messages.h"

namespace trainer::testing {

void seed_tensors(uint64_t seed) {
  at::manual_seed(seed);
}

Side::Side(const OpTable& table, at::ScalarType precision, uint64_t seed)
    : ops(table), dtype(precision) {
  seed_tensors(seed);
}

at::Tensor Side::input(const std::string& name, at::IntArrayRef sizes, at::ScalarType type,
                       double deviation) {
  return inputs_[name] = at::randn(sizes).mul(deviation).to(type).requires_grad_(true);
}

Parameter* Side::parameter(const std::string& name, const Shape& shape, double deviation) {
  Parameter& added = parameters_.emplace_back(name, shape, Role::attention, nullptr);
  added.bind(at::randn(shape).mul(deviation), at::full(shape, NAN), Slice::whole(shape), group_);
  return &added;
}

sdk::DropoutMask Side::mask(int64_t rows, double probability) const {
  return {probability, random_batch(rows, 1, 1).row_keys, 0x9e3779b97f4a7c15};
}

void Side::output(const std::string& name, const at::Tensor& tensor) {
  record(name, tensor);
  const at::Tensor term = tensor.to(at::kFloat).mul(at::randn(tensor.sizes())).sum();
  objective_ = objective_.defined() ? objective_.add(term) : term;
}

void Side::record(const std::string& name, const at::Tensor& tensor) {
  results_[name] = tensor.detach().clone();
}

NamedTensors Side::results() {
  if (objective_.defined()) {
    objective_.backward();
  }
  for (const auto& [name, tensor] : inputs_) {
    results_[name + " gradient"] = tensor.grad();
  }
  for (Parameter& trained : parameters_) {
    results_[trained.name() + " gradient"] = trained.gradient();
  }
  return results_;
}

CpuOps::CpuOps(at::ScalarType dtype, std::string_view options) : backend("cpu", options) {
  backend->start({.dtype = dtype, .ops = &table});
}

void compare_with_reference(int rounds, const std::function<void(Side&, Draw&)>& scenario,
                            std::string_view backend_options) {
  constexpr std::array thread_counts{1, 2, 3, 7};
  const OpTable references;
  for (int round = 0; round < rounds; ++round) {
    const at::ScalarType dtype = round % 3 == 2 ? at::kBFloat16 : at::kFloat;
    INFO("round ", round, " in ", std::string(c10::toString(dtype)));
    const auto run = [&](const OpTable& table) {
      Side side(table, dtype, round);
      Draw draw(round);
      scenario(side, draw);
      return side.results();
    };
    const NamedTensors expected = run(references);

    const ThreadCount threads(thread_counts.at(round % thread_counts.size()));
    const CpuOps cpu(dtype, backend_options);
    const CapturedLog log;
    const NamedTensors actual = run(cpu.table);
    CHECK(log.text() == "");
    // The scenarios' values are of order 1, but some gradients cancel to nothing.
    check_close(actual, expected, dtype == at::kFloat ? 2e-5 : 2e-2, 0.1);
  }
}

}  // namespace trainer::testing
