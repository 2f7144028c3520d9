// Files, with errors that name the path, the cause and the remedy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <trainer/api/error.h>

namespace trainer::sdk {

/// What every function here throws. Only the caller knows whether it amounts to a Refusal or
/// Damage.
class FileError : public Error {
 public:
  FileError(const std::string& message, std::error_code code) : Error(message), code_(code) {}
  /// "cannot `action` `path`: cause; remedy"
  FileError(std::string_view action, const std::filesystem::path& path, std::error_code code);

  /// Zero if the system did its part and the file is at fault: too short, too long, not a file.
  std::error_code code() const { return code_; }

 private:
  std::error_code code_;
};

/// The `errno` of the system call that has just failed.
std::error_code last_system_error();

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// An open regular file.
class File {
 public:
  /// For reading. A pipe or a device is refused rather than waited for.
  static File open(const std::filesystem::path& path);
  /// For writing, emptied if it exists.
  static File create(const std::filesystem::path& path);
  /// For reading, and for writing at its end; created if it is missing.
  static File open_to_append(const std::filesystem::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  uint64_t size() const;

  /// Fills all of `destination` or throws. Several threads may read at once.
  void read_at(uint64_t offset, std::span<std::byte> destination) const;
  std::string read_at(uint64_t offset, size_t length) const;

  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(bytes_of(text)); }
  void truncate(uint64_t size);
  /// Sets the disk to work on what was appended, without waiting, which shortens a later `sync`.
  void begin_sync();
  /// Returns once the contents would survive a power cut. A new name also needs `sync_folder`.
  void sync();
  /// The last call for a file that was written: syncs it, and closes it. NFS and the mounts of
  /// buckets may store the contents, and fail to, only then.
  void close();

 private:
  File(std::filesystem::path path, int flags, std::string_view action);

  std::filesystem::path path_;
  int descriptor_ = -1;
};

/// Maps the first `size` bytes, at least one. The mapping outlasts the descriptor and the name.
std::shared_ptr<const char> map_file(const File& file, size_t size);

/// A whole file in memory, read-only and paged in on demand.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  size_t size() const { return size_; }
  std::span<const std::byte> bytes() const { return bytes_of(text()); }
  std::string_view text() const { return {bytes_.get(), size_}; }

 private:
  std::shared_ptr<const char> bytes_;
  size_t size_ = 0;
};

/// Throws if the file has more than `size_limit` bytes.
std::string read_file(const std::filesystem::path& path, size_t size_limit);

/// Writes and syncs a file in place, for a folder that is later committed as a whole. A network
/// disk reports a failed write only to the descriptor that wrote, so a later sync is no substitute.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// After a crash or a power cut at any moment, the file holds its old contents or `bytes`.
void write_file_atomically(const std::filesystem::path& path, std::string_view bytes);

/// Makes `folder` hold copies of these files, atomically one by one. With none it is not created.
void copy_files(const std::vector<std::filesystem::path>& files,
                const std::filesystem::path& folder);

/// A path as the user typed it, taken from `base` or else the working directory.
std::filesystem::path absolute_path(const std::string& text,
                                    const std::filesystem::path& base = {});

/// Whether anything has this name, be it a broken link.
bool is_present(const std::filesystem::path& path);

/// Whether `path`, which need not exist, is `outer` or lies below it, once links are followed.
bool is_inside(const std::filesystem::path& path, const std::filesystem::path& outer);

/// The paths in a folder, sorted. What does not exist, or is no folder, has none.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// Makes the names in a folder survive a power cut.
void sync_folder(const std::filesystem::path& folder);

enum class Synced { now, later };

/// Creates the folder and those on the way to it.
void create_folders(const std::filesystem::path& folder, Synced synced = Synced::now);

/// Whether it is a folder, and no link, that is this user's and closed to all others.
bool is_private_folder(const std::filesystem::path& path);
/// Creates such a folder. Throws if something else has the name.
void create_private_folder(const std::filesystem::path& folder);

/// Renames a file or folder within its parent, and syncs the parent.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);

/// Syncs a file or a folder, renames it, and syncs the new name. Returns its size. It replaces
/// nothing, and if it throws, it has left nothing under the new name.
size_t publish(const std::filesystem::path& unfinished, const std::filesystem::path& committed);

// These take a file, or a folder with all in it. Links are not followed.

size_t size_of_tree(const std::filesystem::path& path);
void sync_tree(const std::filesystem::path& path);
/// It need not exist.
void remove_tree(const std::filesystem::path& path);
/// Returns whether it is gone.
bool remove_if_possible(const std::filesystem::path& path);

/// Notes which folders on a path are missing, and at its end removes those of them that are empty.
class NewFolders {
 public:
  explicit NewFolders(const std::filesystem::path& folder);
  NewFolders(const NewFolders&) = delete;
  NewFolders& operator=(const NewFolders&) = delete;
  ~NewFolders();

 private:
  /// Innermost first.
  std::vector<std::filesystem::path> missing_;
};

}  // namespace trainer::sdk
