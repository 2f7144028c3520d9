// Where a run's local tier is on this host.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/sdk/checkpoint/team.h>

namespace trainer::sdk {

/// The folder is named after both the run's id and its path, so that neither a new run in the same
/// place nor a copy of this one elsewhere ever finds it.
class LocalFolder {
 public:
  /// An empty `parent` stands for the RAM disk, or else the folder for temporary files.
  LocalFolder(const std::filesystem::path& parent, const std::filesystem::path& run_dir,
              const std::string& run_id);

  /// Nothing if it does not exist, or is not private.
  std::optional<std::filesystem::path> find() const;
  /// Returns the existing folder, or else the first place with room for `bytes`.
  std::filesystem::path choose(size_t bytes) const;
  /// The folders that earlier runs with the same path have left.
  std::vector<std::filesystem::path> leftovers() const;
  /// The folders of this run under other paths: from before it moved, or of a copy.
  std::vector<std::filesystem::path> of_other_paths() const;

 private:
  std::vector<std::filesystem::path> others_like(std::string_view begins,
                                                 std::string_view ends) const;

  std::vector<std::filesystem::path> parents_;
  std::string prefix_;
  std::string name_;
};

bool is_on_ram_disk(const std::filesystem::path& path);

/// A collective call of `everyone`. Returns the ranks whose `folder` is the same as this worker's.
/// They find out by leaving marks in it, since host names and device numbers mislead in containers.
std::vector<int> workers_sharing(const std::filesystem::path& folder, Team& everyone);

}  // namespace trainer::sdk
