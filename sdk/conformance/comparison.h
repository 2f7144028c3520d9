// Runs ops on a backend and on their references, from equal inputs.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <string>

#include <ATen/core/Generator.h>

#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/ops/ops.h>

namespace trainer::sdk {

using NamedTensors = std::map<std::string, at::Tensor>;

/// What one comparison runs on.
struct Trial {
  c10::Device device = c10::kCPU;
  at::ScalarType dtype = at::kFloat;
  /// Decides the shapes, the settings and the values.
  uint64_t seed = 0;
  /// What the widths are multiples of. Kernels tend to have a path for such widths, and another.
  int64_t alignment = 1;
  /// What the scenarios of linear layers, the head and experts ask for.
  MatmulPrecision matmul;
};

/// One side of a comparison. Both sides draw the same values, and leave LibTorch's generator alone.
class Side {
 public:
  Side(const OpTable& table, const Trial& trial);

  int64_t between(int64_t low, int64_t high);
  /// From 1 to `most`, rounded up to the alignment.
  int64_t width(int64_t most);
  bool flag() { return between(0, 1) == 1; }

  at::Tensor normal(at::IntArrayRef sizes);
  /// From 0 to 1.
  at::Tensor uniform(at::IntArrayRef sizes);
  at::Tensor ids(at::IntArrayRef sizes, int64_t limit);
  at::Tensor scalar(double value, at::ScalarType type = at::kFloat) const;
  DropoutMask mask(int64_t rows, double probability);
  /// Normal values, whose gradient is compared.
  at::Tensor input(const std::string& name, at::IntArrayRef sizes, at::ScalarType type,
                   double deviation = 1);
  /// Its gradient starts as NaNs that must not be read.
  Parameter* parameter(const std::string& name, const Shape& shape, double deviation = 1);

  /// Frozen and packed; or in a trial in bf16, perhaps with a master and a gradient in that type.
  Parameter* compact_parameter(const std::string& name, const Shape& shape, double deviation);
  /// Rounded to the nearest.
  Stored packed(const at::Tensor& values, Packing packing) const;

  /// Compares the tensor, and sends a random gradient back into it.
  void output(const std::string& name, const at::Tensor& tensor);
  void record(const std::string& name, const at::Tensor& tensor);
  /// Runs the backward pass, and gives all that is compared, on the host.
  NamedTensors results();

  const OpTable& ops;
  const at::ScalarType dtype;
  const MatmulPrecision matmul;

 private:
  c10::Device device_;
  int64_t alignment_;
  std::mt19937_64 choices_;
  at::Generator values_;
  std::deque<Parameter> parameters_;
  NamedTensors inputs_;
  NamedTensors results_;
  at::Tensor objective_;
};

using Scenario = std::function<void(Side&)>;

/// The largest difference, as a share of the largest expected magnitude or of `least`.
double relative_error(const at::Tensor& actual, const at::Tensor& expected, double least = 1e-30);

/// What the ops of `table` get wrong in the scenario, in words; empty if they agree with the
/// references to within the rounding of the trial's precision.
std::string find_disagreement(const OpTable& table, const Scenario& scenario, const Trial& trial);

}  // namespace trainer::sdk
