// The mesh of a run with one worker.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/api/tensor/group.h>

namespace trainer {

class SoloGroup final : public Group {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void sum(const at::Tensor& /*values*/) override {}
  at::Tensor gather(const at::Tensor& part, int64_t /*axis*/) override { return part; }
};

class SoloCoordinator final : public Coordinator {
 public:
  int rank() const override { return 0; }
  int workers() const override { return 1; }
  std::vector<std::string> exchange(std::string_view /*key*/, std::string message) override {
    return {std::move(message)};
  }
};

}  // namespace trainer
