// A whole checkpointer, given a format:
//
//   struct Mine : sdk::PersistentCheckpointer {
//     explicit Mine(Options& options)
//         : PersistentCheckpointer(options, std::make_unique<MyFormat>()) {}
//   };
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <trainer/api/checkpointer.h>
#include <trainer/api/options.h>
#include <trainer/sdk/checkpoint/format.h>
#include <trainer/sdk/checkpoint/retention.h>
#include <trainer/sdk/checkpoint/save_policy.h>
#include <trainer/sdk/checkpoint/saver.h>
#include <trainer/sdk/checkpoint/tier.h>

namespace trainer::sdk {

/// One persistent tier, in a folder that all workers see or in a bucket.
class PersistentCheckpointer : public Checkpointer {
 public:
  static void declare_options(Options& options);
  PersistentCheckpointer(Options& options, std::unique_ptr<CheckpointFormat> format);

  std::vector<StoredCheckpoint> list(const std::filesystem::path& run_dir,
                                     const std::string& run_id) const override;
  std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const override;
  std::filesystem::path convert(const Conversion& conversion) const override;
  SaveMemory memory_for(const SaveSizes& sizes) const override;
  void claim(const CheckpointSetup& setup) override;
  void start(const std::optional<StoredCheckpoint>& restored) override;
  TierSet due(const SaveMoment& moment) override;
  std::vector<SaveStart> save(const SaveRequest& request) override;
  void wait_copied() override;
  void wait_durable() override;
  std::vector<SaveOutcome> take_outcomes() override;
  void finish() override {}

 protected:
  static constexpr TierSet persistent_bit = 1;

  const CheckpointFormat& format() const { return *format_; }
  Tier& claimed_tier();
  const std::filesystem::path& persistent_folder() const { return tier_->folder(); }
  /// Null unless the run stores its constant arrays apart. Valid only after `claim`.
  const FrozenBase* frozen_base() const { return base_ ? &*base_ : nullptr; }
  /// For the saves of the step that was last prepared.
  const FrozenBase::Name& base_name() const { return base_name_; }
  /// The sizes less those of the arrays that no checkpoint repeats.
  CheckpointSetup without_base(CheckpointSetup setup) const;
  bool stores_frozen_once() const { return options_->boolean("frozen_once"); }
  std::unique_ptr<CheckpointReader> with_base(std::unique_ptr<CheckpointReader> reader,
                                              const std::filesystem::path& path) const {
    return with_frozen_base(std::move(reader), path, dir_, *format_);
  }
  bool is_saving_persistently() const { return !pending_.empty(); }
  /// Whether a save in progress may be the best checkpoint, which no later step could replace.
  bool may_be_saving_the_best() const;
  /// Whether `due` has asked for this step because it is to be kept, so that it may not be skipped.
  bool must_save(int64_t step) const { return kept_step_ == step; }

  /// The seconds of training time that a save has cost.
  double cost_of(const SaveOutcome& outcome) const;

  /// Call it before any tier begins to save this step. Returns the state with its marks for
  /// retention.
  StateTree prepare_save(const SaveRequest& request);
  SaveStart save_persistently(const SaveRequest& request);
  /// The work that the saving thread does to commit the checkpoint.
  virtual std::function<void(Save&)> work_for(const SaveRequest& request);

 private:
  struct Pending {
    int64_t step = 0;
    double began = 0;
    bool is_interim = false;
    bool is_evaluated = false;
  };

  std::filesystem::path folder_for(const std::filesystem::path& run_dir) const;
  void note_outcomes();
  bool is_twin_damaged();
  void set_damaged_twin_aside(int64_t step);
  void settle_rules(const CheckpointSetup& setup);
  /// Whether a save first copies so many bytes that are in host memory.
  bool copies(size_t host_bytes) const;
  void recall_history();
  std::optional<int64_t> latest_step() const;
  bool is_interim(int64_t step) const { return interim_step_ == step && regular_step_ != step; }
  bool is_among_the_best(const Metrics& evaluation) const;
  void note_metric(double value);
  void note_late_evaluation(const SaveMoment& moment);
  void check_metric(const StateScalars& scalars);

  const Options* options_;
  std::unique_ptr<CheckpointFormat> format_;
  /// Empty for the default inside the run folder, so that a run folder can move.
  std::filesystem::path dir_;
  SavePolicy policy_;
  Retention retention_;
  std::unique_ptr<Tier> tier_;
  std::optional<FrozenBase> base_;
  FrozenBase::Name base_name_;

  // Times are on the host's clock, as `due` last gave it.
  double now_ = 0;
  double committed_at_ = 0;
  double regular_at_ = 0;
  std::optional<double> started_at_;
  /// The training time that the last save cost.
  double cost_seconds_ = 0;
  bool trains_on_host_ = true;
  std::optional<int64_t> committed_step_;
  // The last step that `due` has asked to save for each reason, since it is called several times a
  // step.
  std::optional<int64_t> regular_step_;
  std::optional<int64_t> interim_step_;
  std::optional<int64_t> kept_step_;
  /// The metrics of the checkpoints that `keep_best` keeps, best first. Only rank 0 has them.
  std::vector<double> best_;
  /// The run resumed from another tier, past a step that this one was to save.
  bool is_behind_ = false;
  /// This tier's checkpoint of the step that was restored from another, until it proves sound.
  std::optional<StoredCheckpoint> unread_twin_;
  bool has_checked_metric_ = false;
  /// The saves whose outcomes are yet to be noted, oldest first.
  std::deque<Pending> pending_;
  std::vector<SaveOutcome> outcomes_;

  /// Declared last, so that its thread ends before anything that it uses is destroyed.
  Saver saver_;
};

}  // namespace trainer::sdk
