// Sparsity: holds pruned weights, their gradients and their optimizer state at exactly zero.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <trainer/api/state.h>
#include <trainer/api/tensor/device_queue.h>

#include "filtered.h"
#include "mask_choice.h"
#include "masked.h"
#include "schedules.h"

namespace trainer::transforms {

class Sparsity final : public Filtered, public Stateful, public Summarizing, public Replayable {
 public:
  static void declare_options(Options& options);
  explicit Sparsity(Options& options);

  void* query(std::string_view asked) noexcept override;
  int precedence() const override { return 200; }

  void declare(const TransformSetup& setup) override;
  std::string summary() const override;
  void start(const TransformStep& step, bool restored) override;
  void transform_gradients(const TransformStep& step) override;
  void transform_weights(const TransformStep& step) override;

  StateScalars save_state() const override;
  void restore_state(const StateScalars& scalars) override;
  void summarize(const Report& report) const override;

 private:
  bool is(std::string_view algorithm) const { return options_->is("algorithm", algorithm); }
  void check_options() const;
  /// Describes the sparsity for the log.
  std::string level() const;
  /// The share to prune, after the updates so far.
  float target() const;
  // These two give whole masks.
  at::Tensor first_mask(const Parameter& parameter, uint64_t seed) const;
  at::Tensor next_mask(const Masked& masked, uint64_t seed) const;
  at::Tensor noise_for(const Parameter& parameter, const at::Tensor& like, uint64_t seed) const;
  void count_pruned();

  Options* options_;
  Contest contest_;
  UpdateSchedule mask_updates_;
  /// Empty with an N:M pattern.
  std::optional<ValueSchedule> sparsity_;
  /// Only for set and rigl.
  std::optional<ValueSchedule> drop_fraction_;
  bool summarises_ = false;
  /// Stands for all its parameters in the summaries, and differs from the other entries'.
  std::string title_;

  std::vector<Parameter*> parameters_;
  std::vector<Masked> masks_;
  /// Those on this worker that have a gradient.
  std::vector<Masked> trained_;
  /// The applied updates. Static sparsity does not count them.
  int64_t updates_ = 0;
  /// For RigL, in a step that ends with new masks: the gradients before they are masked.
  std::map<const Parameter*, at::Tensor> dense_gradients_;
  /// For the summaries, within each slice that is here.
  std::map<const Parameter*, int64_t> pruned_;
};

}  // namespace trainer::transforms
