// Keeps a second process out of a folder. The system releases the lock when its holder dies, so
// none is ever stale. Where the file system has no locks, a Lease takes its place.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include <trainer/sdk/io/file.h>

namespace trainer::sdk {

class Lease;

class FolderLock {
 public:
  /// Creates the folder if need be, and locks `.<purpose>.lock` in it; one folder can thus serve
  /// several purposes. Throws a Refusal that names the holder, or says why it cannot be written.
  explicit FolderLock(const std::filesystem::path& folder, std::string_view purpose = "run");
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  /// Removes the lock file, and the folders that it created if they are still empty.
  ~FolderLock();

  /// Whether some process holds the lock at this moment.
  static bool is_held(const std::filesystem::path& folder, std::string_view purpose = "run");
  /// Whether the lock at this path names this process. It does not once the folder has been
  /// deleted, moved or unmounted, or where a file system without locks has let another one in.
  static bool is_held_here(const std::filesystem::path& folder, std::string_view purpose = "run");

 private:
  void acquire(const std::filesystem::path& path, std::string_view purpose);
  void release() noexcept;

  NewFolders created_;
  std::optional<File> file_;
  std::unique_ptr<Lease> lease_;
};

}  // namespace trainer::sdk
