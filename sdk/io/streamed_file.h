// Writes a large new file, which the disk takes while the rest is still being made.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include <trainer/sdk/io/file.h>

namespace trainer::sdk {

enum class Caching {
  /// On a local disk, go around the page cache. Filling that takes more of a core than all the rest
  /// of a save, and pushes the training data out.
  avoid,
  /// The file is about to be read.
  keep,
};

class StreamedFile {
 public:
  StreamedFile(const std::filesystem::path& path, Caching caching);
  StreamedFile(const StreamedFile&) = delete;
  StreamedFile& operator=(const StreamedFile&) = delete;
  ~StreamedFile() { end_draining(); }

  const std::filesystem::path& path() const { return file_.path(); }
  uint64_t size() const { return size_; }

  // Either may throw the failure of an earlier write.
  void append(std::span<const std::byte> bytes);
  /// The last call, which also closes the file.
  void sync();

 private:
  void drain();
  void write_directly(std::span<const std::byte> bytes);
  void end_draining();

  File file_;
  uint64_t size_ = 0;
  /// Byte n of the file waits at n modulo its size. Null if the page cache is used.
  std::shared_ptr<std::byte> ring_;

  std::mutex mutex_;
  std::condition_variable changed_;
  /// Of the file's bytes, those that the draining thread may write, and those that it has.
  uint64_t ready_ = 0;
  uint64_t written_ = 0;
  bool is_ending_ = false;
  std::exception_ptr failure_;
  std::thread drainer_;
};

}  // namespace trainer::sdk
