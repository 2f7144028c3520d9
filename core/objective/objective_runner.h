// Does for an objective all that needs the model, the data or the other workers.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "objective/kept_scores.h"
#include "objective/other_models.h"
#include "objective/sequence_batches.h"

namespace trainer {

/// The records of all workers for one step, or for one batch of an evaluation.
struct RecordRange {
  const Dataset* data = nullptr;
  int64_t first = 0;
  int64_t count = 0;
  bool trains = true;
};

/// Every worker makes each call together with the others.
class ObjectiveRunner {
 public:
  /// Call it before `Assembly::declare`. Returns null if the loss is the model's own.
  static std::unique_ptr<ObjectiveRunner> create(Assembly& assembly,
                                                 const ObjectiveSetting& setting);
  ObjectiveRunner(Assembly& assembly, const ObjectiveSetting& setting);

  /// Call it once the assembly has started. It loads what stays in memory, and may refuse.
  void start();

  /// Whether the reference's log-probabilities are computed once and kept.
  bool keeps_reference() const;
  /// Computes those that `file` lacks, for the `count` ranges that `range_at` gives, and then lets
  /// the reference model go. Returns false if it was `interrupted`.
  bool score_ahead(int64_t count, const std::function<RecordRange(int64_t)>& range_at,
                   const std::filesystem::path& file, bool are_weights_initial,
                   const std::function<bool()>& interrupted);

  /// Returns this worker's micro-batches, which know their loss. It may throw an ObjectiveFailure.
  LocalBatch read(const RecordRange& range, int64_t step);

 private:
  class Services;

  std::vector<DataRecord> records_of(const RecordRange& range) const;
  BatchLayout layout_for(bool trains, int64_t step) const;
  /// Returns the sums of the sequences, after computing those that are not kept yet.
  std::vector<float> kept_sums(std::span<const TokenSequence> sequences);

  Assembly& assembly_;
  const ObjectiveNeeds& needs_;
  OtherModels models_;
  KeptScores scores_;
  int64_t newly_scored_ = 0;
};

}  // namespace trainer
