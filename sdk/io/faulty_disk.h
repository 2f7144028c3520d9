// A disk for tests. While it lives it stands between the process and one small folder of the real
// disk, where it makes calls fail and keeps track of what has been synced.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include <trainer/sdk/io/file_system.h>

namespace trainer::sdk {

class FaultyDisk final : public FileSystem {
 public:
  /// What is in `root` now counts as synced.
  explicit FaultyDisk(std::filesystem::path root);
  ~FaultyDisk() override;

  /// The calls on paths in the root so far.
  int64_t calls() const;
  /// Makes `count` calls fail, from the one that has `first` calls before it.
  void fail_calls(int64_t first, int64_t count, int error = EIO);
  /// Writing stops where the files in the root would hold more than this.
  void set_capacity(size_t bytes);

  /// Runs before and after each sync, while no other call does.
  void around_each_sync(std::function<void()> observer);
  /// Copies what a power cut would leave into a new folder outside the root. Files have what was
  /// last synced. So do folders, but for those where `has_latest_names` says that the system had
  /// happened to write the names out by itself.
  void copy_survivors(const std::filesystem::path& to,
                      const std::function<bool()>& has_latest_names) const;

  int open(const std::filesystem::path& path, int flags) override;
  ssize_t read(const File& file, uint64_t offset, std::span<std::byte> destination) override;
  ssize_t append(const File& file, std::span<const std::byte> bytes) override;
  int truncate(const File& file, uint64_t size) override;
  int sync(const std::filesystem::path& path, int descriptor) override;
  int create_folder(const std::filesystem::path& path, mode_t mode) override;
  int rename(const std::filesystem::path& from, const std::filesystem::path& to) override;
  int remove(const std::filesystem::path& path) override;

 private:
  using Names = std::map<std::string, ino_t>;

  /// A file or a folder, under whatever name it has now.
  struct Node {
    /// Stays open, so that the system gives the number to no other.
    int descriptor = -1;
    bool is_folder = false;
    std::string synced_bytes;
    Names synced_names;
  };

  template <class Call>
  auto intercept(const std::filesystem::path& path, Call call);
  bool contains(const std::filesystem::path& path) const;
  ino_t track(const std::filesystem::path& path) const;
  Names names_in(const Node& folder) const;
  void note_synced(ino_t number, bool with_all_inside);
  void copy_node(const Node& node, const std::filesystem::path& to,
                 const std::function<bool()>& has_latest_names) const;

  std::filesystem::path root_;
  mutable std::recursive_mutex mutex_;
  mutable std::map<ino_t, Node> nodes_;
  int64_t calls_ = 0;
  int64_t first_failure_ = 0;
  int64_t failures_ = 0;
  int error_ = 0;
  std::optional<size_t> capacity_;
  std::function<void()> sync_observer_;
  std::optional<FileSystemInUse> in_use_;
};

}  // namespace trainer::sdk
