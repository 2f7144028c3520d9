// Finds the fastest algorithm for each large matmul, the first time that training meets it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <trainer/api/state.h>

#include "matmul.h"

namespace trainer::cuda {

class MatmulTuner final : public Stateful {
 public:
  using PlainCall = std::function<void(const Matmul&)>;

  /// A matmul with fewer than `least_flops` is too brief to be timed.
  MatmulTuner(std::unique_ptr<MatmulAlgorithms> algorithms, double least_flops)
      : algorithms_(std::move(algorithms)), least_flops_(least_flops) {}

  /// Measuring waits for the device, so it must not happen during a capture.
  void allow_measuring(bool allowed) { may_measure_ = allowed; }
  void run(const Matmul& matmul, const PlainCall& plain);

  /// The choices, so that a resumed run rounds as before and need not measure again.
  StateScalars save_state() const override;
  void restore_state(const StateScalars& scalars) override;

 private:
  bool takes(const Matmul& matmul) const;
  int choose(const Matmul& matmul, const PlainCall& plain);
  /// Nothing if these operands could not tell a wrong algorithm from a right one.
  std::optional<int> measure(const Matmul& matmul, const PlainCall& plain);

  std::unique_ptr<MatmulAlgorithms> algorithms_;
  double least_flops_;
  bool may_measure_ = false;
  double seconds_spent_ = 0;
  std::map<std::string, int> choices_;
};

}  // namespace trainer::cuda
