// A backend for the CPU with one op of its own. The others use the reference implementations.
#include <optional>

#include <trainer/api/plugin.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/ops/ops.h>
#include <trainer/sdk/precision/host_backend.h>

namespace {

using namespace trainer;

std::optional<at::Tensor> squared_norms(const sdk::SquaredNorms& op) {
  at::Tensor sums = op.tensors.front().new_empty({std::ssize(op.tensors)}, at::kDouble);
  auto* next = sums.mutable_data_ptr<double>();
  for (const at::Tensor& tensor : op.tensors) {
    if (!tensor.is_contiguous()) {
      return std::nullopt;  // Declines, so the reference implementation runs.
    }
    double sum = 0;
    for (const double value : std::span(tensor.const_data_ptr<float>(), tensor.numel())) {
      sum += value * value;
    }
    *next++ = sum;
  }
  return sums;
}

class MyPlugin final : public sdk::HostBackend {
 public:
  static void declare_options(Options& /*options*/) {}
  explicit MyPlugin(Options& /*options*/) {}

  void start(const BackendSetup& setup) override {
    HostBackend::start(setup);
    setup.ops->provide<sdk::SquaredNorms>(squared_norms);
  }
};

}  // namespace

TRAINER_PLUGIN(registry) {
  registry.add<MyPlugin>("my_plugin", "Plain ATen, with its own norms of the gradients");
}
