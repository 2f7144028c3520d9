// Runs one op on the cpu backend and on its reference, from equal inputs.
#pragma once

#include <deque>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <omp.h>

#include <trainer/sdk/ops/ops.h>

#include "tensor_testing.h"

namespace trainer::testing {

void seed_tensors(uint64_t seed);

/// Sets the number of threads while it lives.
class ThreadCount {
 public:
  explicit ThreadCount(int threads) { omp_set_num_threads(threads); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { omp_set_num_threads(before_); }

 private:
  int before_ = at::get_num_threads();
};

/// One side of a comparison. Both sides draw the same values.
class Side {
 public:
  Side(const OpTable& table, at::ScalarType precision, uint64_t seed);

  /// Normal values, whose gradient is compared.
  at::Tensor input(const std::string& name, at::IntArrayRef sizes, at::ScalarType type,
                   double deviation = 1);
  /// Its gradient starts as NaNs that must not be read.
  Parameter* parameter(const std::string& name, const Shape& shape, double deviation = 1);
  sdk::DropoutMask mask(int64_t rows, double probability) const;
  /// Compares the tensor, and sends a random gradient back into it.
  void output(const std::string& name, const at::Tensor& tensor);
  void record(const std::string& name, const at::Tensor& tensor);

  /// Runs the backward pass, and gives all that is compared.
  NamedTensors results();

  const OpTable& ops;
  const at::ScalarType dtype;

 private:
  SoloGroup group_;
  std::deque<Parameter> parameters_;
  NamedTensors inputs_;
  NamedTensors results_;
  at::Tensor objective_;
};

/// A started cpu backend.
struct CpuOps {
  explicit CpuOps(at::ScalarType dtype = at::kFloat, std::string_view options = "");

  Loaded<Backend> backend;
  OpTable table;
};

/// Seeded choices of shapes and settings.
class Draw {
 public:
  explicit Draw(uint64_t seed) : generator_(seed) {}
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(generator_() % (high - low + 1));
  }
  bool flag() { return between(0, 1) == 1; }

 private:
  std::mt19937_64 generator_;
};

/// For `rounds` seeds, in fp32 and bf16 and with changing numbers of threads, requires that the
/// backend takes every op that `scenario` runs, and agrees with the reference.
void compare_with_reference(int rounds, const std::function<void(Side&, Draw&)>& scenario,
                            std::string_view backend_options = "");

}  // namespace trainer::testing
