// Selective gradients: trains a fixed subset of each weight. The rest is used, but never changes.
#pragma once

#include <string>
#include <vector>

#include <trainer/api/tensor/device_queue.h>

#include "filtered.h"
#include "masked.h"

namespace trainer::transforms {

class SelectiveGrad final : public Filtered, public AroundUpdate, public Replayable {
 public:
  static void declare_options(Options& options);
  explicit SelectiveGrad(Options& options) : Filtered(options) {}

  void* query(std::string_view asked) noexcept override;
  int precedence() const override { return 400; }

  void declare(const TransformSetup& setup) override;
  std::string summary() const override;
  void start(const TransformStep& step, bool restored) override;
  void transform_gradients(const TransformStep& step) override { mask_gradients(trained_, step); }

  void before_update(const TransformStep& step) override;
  void after_update(const TransformStep& step) override;

 private:
  std::vector<Parameter*> parameters_;
  std::vector<Masked> masks_;
  /// Those on this worker that no group has frozen.
  std::vector<Masked> trained_;
  /// During an update, the weights of `trained_` from before it.
  Tensors before_;
};

}  // namespace trainer::transforms
