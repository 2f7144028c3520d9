// How workers ask their hosts' replicators for a backup, and how those make it.
//
// An order is a folder in the local tier with hard links to one checkpoint, so it costs nothing,
// and outlasts both the workers and the tier's retention. Each host but the first copies its part
// into a hidden folder of the persistent tier. The first then writes all parts out as one
// checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include <trainer/sdk/checkpoint/tier.h>

namespace trainer::sdk {

struct BackupOrder {
  int64_t step = 0;
  /// The same on all hosts, and new for each backup.
  uint32_t ticket = 0;
  /// This host's index among the hosts that have a part of the backup.
  int host = 0;
  int hosts = 1;
};

class BackupDesk {
 public:
  BackupDesk(const std::filesystem::path& local_folder, std::filesystem::path persistent_folder)
      : folder_(local_folder / "backups"), persistent_(std::move(persistent_folder)) {}

  // A worker calls this to order a backup of a local checkpoint.
  void place(const BackupOrder& order, const std::filesystem::path& checkpoint) const;
  /// Call it on the first host. Returns nothing until the backup is committed; throws an Error if
  /// it has failed, and a FileError if the order was lost.
  std::optional<Commit> take_result(const BackupOrder& order) const;
  /// Withdraws the orders after `step`, or all of them if there is no step.
  void withdraw_after(std::optional<int64_t> step) const;

  /// The replicator calls this. Returns whether it carried out an order.
  bool serve(const CheckpointFormat& format) const;

 private:
  std::vector<BackupOrder> orders() const;
  std::filesystem::path path_of(const BackupOrder& order) const;
  std::filesystem::path result_of(const BackupOrder& order) const;
  std::filesystem::path staging_of(const BackupOrder& order) const;
  void hand_in(const BackupOrder& order, const CheckpointFormat& format) const;
  bool has_all_parts(const BackupOrder& order) const;
  size_t commit(const BackupOrder& order, const CheckpointFormat& format) const;
  void conclude(const BackupOrder& order, const CheckpointFormat& format, bool is_superseded) const;

  std::filesystem::path folder_;
  std::filesystem::path persistent_;
};

/// Makes `copy` appear at once, with hard links to the files of `original`. It creates at most one
/// folder above it, so never a local tier that is gone.
void link_tree(const std::filesystem::path& original, const std::filesystem::path& copy);

}  // namespace trainer::sdk
