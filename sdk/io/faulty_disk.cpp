#include <trainer/sdk/io/faulty_disk.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <fstream>
#include <sstream>
#include <utility>

#include <trainer/sdk/io/file.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

/// Leads to what the descriptor has open, even if it has been renamed or removed.
fs::path path_of(int descriptor) {
  return std::format("/proc/self/fd/{}", descriptor);
}

size_t bytes_under(const fs::path& folder) {
  size_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  }
  return bytes;
}

}  // namespace

FaultyDisk::FaultyDisk(fs::path root) : root_(std::move(root)) {
  note_synced(track(root_), true);
  in_use_.emplace(*this);
}

FaultyDisk::~FaultyDisk() {
  in_use_.reset();
  for (const auto& [number, node] : nodes_) {
    ::close(node.descriptor);
  }
}

int64_t FaultyDisk::calls() const {
  const std::scoped_lock lock(mutex_);
  return calls_;
}

void FaultyDisk::fail_calls(int64_t first, int64_t count, int error) {
  const std::scoped_lock lock(mutex_);
  first_failure_ = first;
  failures_ = count;
  error_ = error;
}

void FaultyDisk::set_capacity(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  capacity_ = bytes;
}

void FaultyDisk::around_each_sync(std::function<void()> observer) {
  const std::scoped_lock lock(mutex_);
  sync_observer_ = std::move(observer);
}

bool FaultyDisk::contains(const fs::path& path) const {
  return std::ranges::mismatch(root_, path).in1 == root_.end();
}

template <class Call>
auto FaultyDisk::intercept(const fs::path& path, Call call) {
  if (!contains(path)) {
    return call();
  }
  const std::scoped_lock lock(mutex_);
  if (const int64_t past = calls_++ - first_failure_; past >= 0 && past < failures_) {
    errno = error_;
    return decltype(call()){-1};
  }
  return call();
}

ino_t FaultyDisk::track(const fs::path& path) const {
  const int descriptor = ::open(path.c_str(), O_PATH | O_CLOEXEC);
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) {
    throw FileError("track", path, last_system_error());
  }
  if (!nodes_.try_emplace(status.st_ino, Node{descriptor, S_ISDIR(status.st_mode)}).second) {
    ::close(descriptor);
  }
  return status.st_ino;
}

FaultyDisk::Names FaultyDisk::names_in(const Node& folder) const {
  Names names;
  for (const fs::path& path : list_folder(path_of(folder.descriptor))) {
    names[path.filename()] = track(path);
  }
  return names;
}

void FaultyDisk::note_synced(ino_t number, bool with_all_inside) {
  Node& node = nodes_.at(number);
  if (!node.is_folder) {
    std::ostringstream bytes;
    bytes << std::ifstream(path_of(node.descriptor), std::ios::binary).rdbuf();
    node.synced_bytes = bytes.str();
    return;
  }
  node.synced_names = names_in(node);
  if (with_all_inside) {
    for (const auto& [name, inside] : node.synced_names) {
      note_synced(inside, true);
    }
  }
}

void FaultyDisk::copy_survivors(const fs::path& to,
                                const std::function<bool()>& has_latest_names) const {
  const std::scoped_lock lock(mutex_);
  copy_node(nodes_.at(track(root_)), to, has_latest_names);
}

void FaultyDisk::copy_node(const Node& node, const fs::path& to,
                           const std::function<bool()>& has_latest_names) const {
  if (!node.is_folder) {
    std::ofstream(to, std::ios::binary) << node.synced_bytes;
    return;
  }
  fs::create_directory(to, path_of(node.descriptor));
  for (const auto& [name, inside] : has_latest_names() ? names_in(node) : node.synced_names) {
    copy_node(nodes_.at(inside), to / name, has_latest_names);
  }
}

int FaultyDisk::open(const fs::path& path, int flags) {
  return intercept(path, [&] { return FileSystem::open(path, flags); });
}

ssize_t FaultyDisk::read(const File& file, uint64_t offset, std::span<std::byte> destination) {
  return intercept(file.path(), [&] { return FileSystem::read(file, offset, destination); });
}

ssize_t FaultyDisk::append(const File& file, std::span<const std::byte> bytes) {
  return intercept(file.path(), [&]() -> ssize_t {
    if (!contains(file.path()) || !capacity_) {
      return FileSystem::append(file, bytes);
    }
    const size_t room = *capacity_ - std::min(*capacity_, bytes_under(root_));
    if (room == 0) {
      errno = ENOSPC;
      return -1;
    }
    return FileSystem::append(file, bytes.first(std::min(room, bytes.size())));
  });
}

int FaultyDisk::truncate(const File& file, uint64_t size) {
  return intercept(file.path(), [&] { return FileSystem::truncate(file, size); });
}

// The real disk is not synced, which would only slow the test.
int FaultyDisk::sync(const fs::path& path, int descriptor) {
  return intercept(path, [&] {
    const auto observe = [&] {
      if (sync_observer_) {
        sync_observer_();
      }
    };
    if (contains(path)) {
      observe();
      note_synced(track(path_of(descriptor)), false);
      observe();
    }
    return 0;
  });
}

int FaultyDisk::create_folder(const fs::path& path, mode_t mode) {
  return intercept(path, [&] { return FileSystem::create_folder(path, mode); });
}

int FaultyDisk::rename(const fs::path& from, const fs::path& to) {
  return intercept(from, [&] { return FileSystem::rename(from, to); });
}

int FaultyDisk::remove(const fs::path& path) {
  return intercept(path, [&] { return FileSystem::remove(path); });
}

}  // namespace trainer::sdk
