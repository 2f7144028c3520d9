// GRPO: samples a group of completions for each prompt, and makes those likelier whose reward is
// above their group's mean.
#pragma once

#include <map>
#include <vector>

#include <trainer/api/state.h>

#include "common.h"
#include "rewards.h"

namespace trainer::objectives {

class Grpo final : public Objective, public Stateful {
 public:
  static void declare_options(Options& options);
  explicit Grpo(Options& options);

  void* query(std::string_view asked) noexcept override {
    return asked == Stateful::id ? static_cast<Stateful*>(this) : nullptr;
  }
  ObjectiveNeeds needs() const override;
  void check_question(const DataRecord& record) const override {
    rewards_.check_answer(record.answer);
  }
  void start() override { rewards_.check(); }
  PreparedBatch prepare(std::span<const DataRecord> records, Preparation& host) override;
  void add_loss(ObjectiveBatch& batch) const override;

  StateScalars save_state() const override;
  void restore_state(const StateScalars& scalars) override;

  struct Sample {
    GeneratedTokens completion;
    double reward = 0;
    /// Of its tokens, under the weights that drew them. Only if it serves several steps.
    std::vector<float> log_probabilities;
  };

 private:
  /// These have a group for each record, one after the other.
  std::vector<Sample> sample(std::span<const DataRecord> records, Preparation& host);
  std::vector<Sample> kept_or_new_samples(std::span<const DataRecord> records, Preparation& host);
  std::vector<float> advantages_of(std::span<const Sample> samples) const;
  void add_metrics(std::span<const Sample> samples, PreparedBatch& batch) const;
  void watch_for_no_signal(std::span<const float> advantages);

  const Options& options_;
  Rewards rewards_;
  int64_t group_size_;
  int64_t iterations_;
  double beta_;
  double temperature_;
  /// The groups of the batch that is being repeated, by their records' numbers.
  std::map<int64_t, std::vector<Sample>> kept_;
  int64_t steps_without_signal_ = 0;
  bool has_warned_of_length_ = false;
};

}  // namespace trainer::objectives
