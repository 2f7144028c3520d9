// The interface of an objective, which says what a model is trained on, and what its loss is.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/component.h>
#include <trainer/api/coordinator.h>
#include <trainer/api/data.h>
#include <trainer/api/error.h>
#include <trainer/api/sampling.h>
#include <trainer/api/tensor/model_head.h>

namespace trainer {

/// What an objective asks of the host. It must not change while the objective lives.
struct ObjectiveNeeds {
  /// The loss is the model's own cross-entropy, and the host asks nothing more of the objective.
  bool is_models_loss = false;
  RecordKind records = RecordKind::sequences;
  /// So many neighbouring sequences of a PreparedBatch always share a micro-batch.
  int64_t together = 1;
  int64_t least_batch_size = 1;
  /// Each batch of records is given to this many consecutive steps.
  int64_t repeats = 1;
  /// The most tokens that it generates after a prompt, and how many sequences a worker generates at
  /// a time.
  int64_t new_tokens = 0;
  int64_t sampling_batch_size = 0;
  bool disables_dropout = false;

  // These three name options of the objective, and are empty if it has no such need.
  /// The path of the reference model. Without a value that is the model as the run began.
  std::string reference_option;
  /// The path of the teacher, and its `precision.frozen_dtype`, which may have no value.
  std::string teacher_option;
  std::string teacher_dtype_option;

  /// A metric for the log's line on a step.
  std::string headline;
};

/// The run saves its last step, and then fails with this message. All workers must throw it alike.
class TRAINER_API ObjectiveFailure : public Error {
 public:
  using Error::Error;
};

/// The width of the tables of these sequences.
inline int64_t most_inputs(std::span<const TokenSequence> sequences) {
  int64_t most = 1;
  for (const TokenSequence& sequence : sequences) {
    most = std::max(most, sequence.inputs());
  }
  return most;
}

/// The sequences to compute for one batch of records.
struct PreparedBatch {
  /// A metric is the sum of all its sums, over that of its counts.
  struct Metric {
    double sum = 0;
    double count = 0;
  };

  /// Each fits a Row.
  std::vector<TokenSequence> sequences;
  /// Tensors on the host, whose first axis counts the sequences.
  std::map<std::string, at::Tensor> columns;
  /// The loss is the sum of its terms in all micro-batches, over this.
  double divisor = 1;
  /// Those that are known already. An evaluation with no sequences must give "loss" here.
  std::map<std::string, Metric> metrics;
};

/// What the host offers while a batch is prepared. Every worker has the whole batch, and makes the
/// same calls. The host divides their work, and gives all workers the whole results, on the host.
class Preparation {
 public:
  /// False in an evaluation, which must change no state.
  virtual bool trains() const = 0;
  virtual uint64_t seed() const = 0;
  virtual int64_t sequence_length() const = 0;
  /// Null if the tokens stand for no text.
  virtual const Tokenizer* tokenizer() const = 0;
  virtual Coordinator& workers() const = 0;

  /// fp32 [sequences, `most_inputs`]. Element t is that of token t + 1, or 0 if that is no
  /// target. The first is under the weights being trained.
  virtual at::Tensor log_probabilities(std::span<const TokenSequence> sequences,
                                       double temperature) = 0;
  /// The same under the reference model, which then stays in memory unless adapters are trained.
  virtual at::Tensor reference_log_probabilities(std::span<const TokenSequence> sequences,
                                                 double temperature) = 0;
  /// fp32 [sequences]: the sums of those for `Objective::sequences_for_reference`. The host
  /// computes them before the first step, and then lets the reference model go.
  virtual at::Tensor reference_sums() = 0;

  /// From the weights being trained. A request ends at the tokenizer's end tokens, or where its
  /// sequence would no longer fit a Row. Equal prompts are computed once.
  virtual std::vector<GeneratedTokens> generate(std::span<const GenerationRequest> requests,
                                                const Sampler& sampler) = 0;

 protected:
  ~Preparation() = default;
};

/// One micro-batch at the model's last layer. Its tensors are on the device. Tables are fp32
/// [its sequences, tokens], and are laid out as those of a Preparation.
class ObjectiveBatch {
 public:
  /// A table that autograd follows. All calls must give one temperature.
  virtual at::Tensor log_probabilities(double temperature) = 0;
  /// The table of how much each target counts.
  virtual at::Tensor weights() = 0;
  /// Its sequences' part of one of `PreparedBatch::columns`.
  virtual at::Tensor column(const std::string& name) = 0;

  /// Adds a scalar, which is a function of `log_probabilities`, to the loss.
  virtual void add_loss(const at::Tensor& sum) = 0;
  /// Adds `share` times the weighted sum of the targets' divergences from the teacher.
  virtual void add_divergence(const DivergenceKind& kind, double share) = 0;
  /// As `PreparedBatch::Metric`, in scalars. Every micro-batch must add the same names.
  virtual void add_metric(std::string_view name, const at::Tensor& sum,
                          const at::Tensor& count) = 0;

 protected:
  ~ObjectiveBatch() = default;
};

class Objective : public Component {
 public:
  static constexpr Kind kind = Kind::objective;

  virtual ObjectiveNeeds needs() const = 0;
  /// Called once by a command that will compute the loss, before anything is loaded.
  virtual void start() {}
  /// Before the first step it is called for each record of the kind `questions`, and may refuse.
  virtual void check_question(const DataRecord& /*record*/) const {}

  /// A function of the records alone. A sequence's neighbours stay `together`.
  virtual std::vector<TokenSequence> sequences_for_reference(std::span<const DataRecord> records,
                                                             int64_t /*sequence_length*/) const {
    return sequences_of(records);
  }
  /// It is not called for the RecordKind `sequences`. Those are computed as they are, and their
  /// loss is divided by the sum of their weights.
  virtual PreparedBatch prepare(std::span<const DataRecord> records, Preparation& /*host*/) {
    return {.sequences = sequences_of(records), .divisor = static_cast<double>(records.size())};
  }
  /// It is not called for a micro-batch without sequences.
  virtual void add_loss(ObjectiveBatch& batch) const = 0;

 protected:
  static std::vector<TokenSequence> sequences_of(std::span<const DataRecord> records) {
    std::vector<TokenSequence> all;
    for (const DataRecord& record : records) {
      all.insert(all.end(), record.sequences.begin(), record.sequences.end());
    }
    return all;
  }
};

}  // namespace trainer
