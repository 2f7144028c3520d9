#pragma once

#include <ATen/Parallel.h>
#include <omp.h>

#include "../conformance/compare.h"

namespace trainer::testing {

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

/// A started cpu backend.
struct CpuOps {
  explicit CpuOps(at::ScalarType dtype = at::kFloat, std::string_view options = "")
      : backend("cpu", options) {
    backend->start({.dtype = dtype, .ops = &table});
  }

  Loaded<Backend> backend;
  OpTable table;
};

}  // namespace trainer::testing
