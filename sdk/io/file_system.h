// The calls through which the functions of file.h read and change a disk. A checkpointer that uses
// only those functions can be tested on a FaultyDisk.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace trainer::sdk {

class File;

/// Makes the system calls. Each returns what its call does, and leaves the cause of a failure in
/// `errno`. Any thread may call.
class FileSystem {
 public:
  FileSystem() = default;
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  virtual ~FileSystem() = default;

  virtual int open(const std::filesystem::path& path, int flags);
  virtual ssize_t read(const File& file, uint64_t offset, std::span<std::byte> destination);
  virtual ssize_t append(const File& file, std::span<const std::byte> bytes);
  virtual int truncate(const File& file, uint64_t size);
  /// Of a file or a folder, which is open as `descriptor`.
  virtual int sync(const std::filesystem::path& path, int descriptor);
  virtual int create_folder(const std::filesystem::path& path, mode_t mode);
  virtual int rename(const std::filesystem::path& from, const std::filesystem::path& to);
  /// A file, a link or an empty folder.
  virtual int remove(const std::filesystem::path& path);
};

/// The one in use.
FileSystem& file_system();

/// While it lives, the whole process uses another file system.
class FileSystemInUse {
 public:
  explicit FileSystemInUse(FileSystem& other);
  FileSystemInUse(const FileSystemInUse&) = delete;
  FileSystemInUse& operator=(const FileSystemInUse&) = delete;
  ~FileSystemInUse();

 private:
  FileSystem* before_;
};

/// While one exists, every StreamedFile of this process fails at its next append.
class AbandonedWrites {
 public:
  AbandonedWrites();
  AbandonedWrites(const AbandonedWrites&) = delete;
  AbandonedWrites& operator=(const AbandonedWrites&) = delete;
  ~AbandonedWrites();

  static bool are_any();
};

}  // namespace trainer::sdk
