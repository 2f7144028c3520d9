// What a tier's folder holds. It is read once and then follows the tier's own commits and
// deletions, so that a save takes no longer for the checkpoints that are kept.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/sdk/checkpoint/format.h>
#include <trainer/sdk/checkpoint/retention.h>

namespace trainer::sdk {

/// The fields of an `eval` event.
using Metrics = std::map<std::string, double>;

class Inventory {
 public:
  enum class Owner { this_run, another, unreadable };

  struct Entry {
    std::filesystem::path path;
    Owner owner = Owner::another;
    /// Another program has saved it anew.
    bool is_rewritten = false;
    /// What retention needs to know, except for the metric.
    Retention::Checkpoint facts;
    /// Empty unless it was evaluated on the validation set that the run has now.
    Metrics metrics;
  };

  /// The format must outlive it.
  Inventory(const CheckpointFormat& format, const CheckpointSetup& setup)
      : format_(&format),
        run_id_(setup.run_id),
        evaluation_fingerprint_(setup.evaluation_fingerprint) {}

  /// Opens the checkpoint, unless it is in a local tier, which is the run's alone.
  Entry examine(const StoredCheckpoint& checkpoint) const;

  /// Oldest first.
  const std::vector<Entry>& entries() const { return entries_; }
  const std::vector<std::filesystem::path>& paths() const { return paths_; }
  /// The run's own checkpoints up to this step, as retention sees them.
  std::vector<Retention::Checkpoint> for_retention(const Retention& retention, int64_t last) const;
  /// Null if the run has none of this step.
  const Entry* own_at(int64_t step) const;

  /// Updates the entries from a listing. It opens only checkpoints that are new or were unreadable.
  void update(const std::vector<StoredCheckpoint>& listing);
  void add(const StoredCheckpoint& checkpoint);
  /// Also removes what `add_evaluation` wrote.
  void remove(const std::filesystem::path& path);
  /// For a step that was saved before it was evaluated, as when a stop cut the evaluation short.
  /// A committed checkpoint never changes, so the metrics go into a file beside it.
  void add_evaluation(int64_t step, const Metrics& metrics);

 private:
  Metrics metrics_in(const StateScalars& scalars) const;

  const CheckpointFormat* format_;
  std::string run_id_;
  std::string evaluation_fingerprint_;
  std::vector<Entry> entries_;
  /// The paths of the entries, in their order.
  std::vector<std::filesystem::path> paths_;
};

}  // namespace trainer::sdk
