// A checkpointer whose workers never wait for persistent storage.
#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include <trainer/api/replicated.h>
#include <trainer/sdk/checkpoint/backup_desk.h>
#include <trainer/sdk/checkpoint/emergency_checkpointer.h>

namespace trainer::sdk {

/// The workers write only the local tier. The hosts' replicators copy its parts to each other, and
/// make the persistent checkpoints from it.
class MultiTierCheckpointer : public EmergencyCheckpointer, public Replicated {
 public:
  /// Adds `backup_seconds`.
  static void declare_options(Options& options);
  MultiTierCheckpointer(Options& options, std::unique_ptr<CheckpointFormat> format);
  MultiTierCheckpointer(const MultiTierCheckpointer&) = delete;
  MultiTierCheckpointer& operator=(const MultiTierCheckpointer&) = delete;
  ~MultiTierCheckpointer() override;

  void* query(std::string_view asked) noexcept override;
  Briefing briefing() const override;
  bool back_up(const std::string& backups) const override;

  std::vector<StoredCheckpoint> list(const std::filesystem::path& run_dir,
                                     const std::string& run_id) const override;
  /// Also opens the copy that another host has sent of the same local step.
  std::unique_ptr<CheckpointReader> open(const std::filesystem::path& path) const override;
  SaveMemory memory_for(const SaveSizes& sizes) const override;
  void start(const std::optional<StoredCheckpoint>& restored) override;
  TierSet due(const SaveMoment& moment) override;
  std::vector<SaveStart> save(const SaveRequest& request) override;

 private:
  /// A local save that is to be backed up.
  struct Wish {
    std::promise<BackupOrder> placed;
    /// The local tier may have that step already, from before this start.
    bool is_restored_step = false;
    bool is_last = false;
  };

  BackupDesk desk() const;
  /// There is no need to wait, since an order for a backup outlives the workers.
  bool must_wait_for_the_best() const override { return false; }
  std::function<void(Save&)> work_for(const SaveRequest& request) override;
  void await_backup(const BackupOrder& order, Save& save);
  void withdraw_if_folder_is_lost(const BackupOrder& order);
  void save_locally(Save& save) override;
  bool are_copies_done();
  BackupOrder hand_over(const Save& save, bool backs_up, bool copies);
  std::set<int64_t> more_local_steps() const override;

  int64_t first_step_ = 0;
  std::mutex mutex_;
  /// By step.
  std::map<int64_t, Wish> wishes_;
  std::shared_future<BackupOrder> latest_order_;

  // Only the thread that saves uses these. Each host keeps both steps, to go with its copy of
  // another host's part.
  std::optional<int64_t> copied_step_;
  std::optional<int64_t> copying_step_;
};

}  // namespace trainer::sdk
