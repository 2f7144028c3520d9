#include <trainer/sdk/io/streamed_file.h>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <algorithm>

#include <trainer/api/error.h>
#include <trainer/api/state.h>
#include <trainer/sdk/io/file_system.h>

namespace trainer::sdk {
namespace {

constexpr size_t block_size = size_t{4} << 20U;
constexpr size_t ring_size = 16 * block_size;

/// A network file system would take one block at a time, and a RAM disk is the page cache.
bool is_on_local_disk(const File& file) {
  struct statfs disk{};
  return ::fstatfs(file.descriptor(), &disk) == 0 &&
         (disk.f_type == EXT4_SUPER_MAGIC || disk.f_type == XFS_SUPER_MAGIC ||
          disk.f_type == OVERLAYFS_SUPER_MAGIC);
}

bool set_direct(const File& file, bool is_direct) {
  return ::fcntl(file.descriptor(), F_SETFL, O_APPEND | (is_direct ? O_DIRECT : 0)) == 0;
}

}  // namespace

StreamedFile::StreamedFile(const std::filesystem::path& path, Caching caching)
    : file_(File::create(path)) {
  if (caching == Caching::avoid && is_on_local_disk(file_) && set_direct(file_, true)) {
    ring_ = host_memory().allocate_staging(ring_size);
    ::madvise(ring_.get(), ring_size, MADV_HUGEPAGE);
  }
}

void StreamedFile::append(std::span<const std::byte> bytes) {
  if (AbandonedWrites::are_any()) {
    throw Error("the write was given up");
  }
  if (!ring_) {
    file_.append(bytes);
    size_ += bytes.size();
    if (size_ % block_size < bytes.size()) {
      file_.begin_sync();
    }
    return;
  }
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), block_size - (size_ % block_size));
    std::ranges::copy(bytes.first(count), ring_.get() + (size_ % ring_size));
    bytes = bytes.subspan(count);
    size_ += count;
    if (size_ % block_size == 0) {
      if (!drainer_.joinable()) {
        drainer_ = std::thread([this] { drain(); });
      }
      std::unique_lock lock(mutex_);
      ready_ = size_;
      changed_.notify_all();
      changed_.wait(lock, [&] { return failure_ || ready_ - written_ < ring_size; });
      if (failure_) {
        std::rethrow_exception(failure_);
      }
    }
  }
}

void StreamedFile::drain() {
  std::unique_lock lock(mutex_);
  try {
    for (;;) {
      changed_.wait(lock, [&] { return is_ending_ || ready_ > written_; });
      const size_t start = written_ % ring_size;
      const size_t count = std::min({ready_ - written_, ring_size - start, ring_size / 2});
      if (count == 0) {
        return;
      }
      lock.unlock();
      write_directly({ring_.get() + start, count});
      lock.lock();
      written_ += count;
      changed_.notify_all();
      // A virtual disk keeps what it is given in a cache, so time to spare goes into emptying that.
      if (ready_ - written_ < ring_size / 4 && !is_ending_) {
        lock.unlock();
        file_.sync();
        lock.lock();
      }
    }
  } catch (...) {
    if (!lock.owns_lock()) {
      lock.lock();
    }
    failure_ = std::current_exception();
    changed_.notify_all();
  }
}

void StreamedFile::write_directly(std::span<const std::byte> bytes) {
  try {
    file_.append(bytes);
  } catch (const FileError& error) {
    // The disk wants another alignment, or has taken an odd part and is about to say why.
    if (error.code() != std::errc::invalid_argument || !set_direct(file_, false)) {
      throw;
    }
    file_.append(bytes.subspan(file_.size() - written_));
  }
}

void StreamedFile::end_draining() {
  if (drainer_.joinable()) {
    std::unique_lock lock(mutex_);
    is_ending_ = true;
    changed_.notify_all();
    lock.unlock();
    drainer_.join();
  }
}

void StreamedFile::sync() {
  if (ring_) {
    end_draining();
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    set_direct(file_, false);
    file_.append({ring_.get() + (written_ % ring_size), size_ - written_});
  }
  file_.close();
}

}  // namespace trainer::sdk
