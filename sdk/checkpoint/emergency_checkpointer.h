// A checkpointer that also saves often to local storage, so that a failure loses few steps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <trainer/sdk/checkpoint/persistent_checkpointer.h>
#include <trainer/sdk/io/file.h>

namespace trainer::sdk {

/// A persistent tier, and beside it a frequent local one on every host, in the same format. The
/// workers of a host write one local checkpoint together, of all that they hold. A local save that
/// fails does not end the run, unless the state has diverged.
class EmergencyCheckpointer : public PersistentCheckpointer {
 public:
  /// Adds `local_dir`, `local_every` and `local_keep`.
  static void declare_options(Options& options);
  EmergencyCheckpointer(Options& options, std::unique_ptr<CheckpointFormat> format);

  std::vector<StoredCheckpoint> list(const std::filesystem::path& run_dir,
                                     const std::string& run_id) const override;
  SaveMemory memory_for(const SaveSizes& sizes) const override;
  void claim(const CheckpointSetup& setup) override;
  void start(const std::optional<StoredCheckpoint>& restored) override;
  TierSet due(const SaveMoment& moment) override;
  std::vector<SaveStart> save(const SaveRequest& request) override;
  void wait_copied() override;
  void wait_durable() override;
  std::vector<SaveOutcome> take_outcomes() override;
  void finish() override;

 protected:
  static constexpr TierSet local_bit = 2;

  std::optional<std::filesystem::path> find_local_folder(const std::filesystem::path& run_dir,
                                                         const std::string& run_id) const;
  /// One worker's share of a local checkpoint.
  size_t local_bytes(const SaveSizes& sizes) const;
  // Valid only after `claim`.
  Tier& local() { return local_.value(); }
  const std::filesystem::path& local_folder() const { return local_.value().folder(); }
  Team& everyone() { return everyone_; }

  /// Whether to wait for a save that may be the best, since a resume from a later local step would
  /// never save that step again.
  virtual bool must_wait_for_the_best() const { return may_be_saving_the_best(); }
  // Runs on the thread that saves locally.
  virtual void save_locally(Save& save);
  /// The local steps to keep in addition to those of `local_keep`.
  virtual std::set<int64_t> more_local_steps() const { return {}; }

 private:
  void claim_local(const CheckpointSetup& setup);
  bool is_local_due(const SaveMoment& moment);
  void commit_on_this_host(Save& save);

  /// Empty for the default.
  std::filesystem::path local_dir_;
  /// Empty if the interval follows from what a save costs.
  std::optional<int64_t> local_every_;
  Retention local_retention_;

  size_t total_bytes_ = 0;
  bool is_in_memory_ = false;
  std::optional<NewFolders> created_;
  std::optional<Tier> local_;
  /// The workers of all hosts.
  Team everyone_;
  /// The newest step that every host has. Only the thread that saves uses it.
  std::optional<int64_t> whole_step_;

  int64_t latest_step_ = 0;
  int unfinished_ = 0;
  // On the host's clock.
  double now_ = 0;
  std::optional<double> latest_began_;
  double cost_seconds_ = 0;

  /// Declared last, so that its thread ends before anything that it uses is destroyed.
  Saver local_saver_;
};

}  // namespace trainer::sdk
