#include <trainer/sdk/io/folder_lock.h>

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <format>
#include <string>
#include <thread>
#include <utility>

#include <trainer/api/log.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

// A killed holder keeps its lock until the system has torn it down, and a new holder takes a moment
// to write its name.
constexpr int attempts = 40;
constexpr std::chrono::milliseconds pause{25};

std::string this_process() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return std::format("process {} on {}\n", ::getpid(), host.data());
}

std::string holder_of(const File& file) {
  constexpr size_t longest = 512;
  std::string text(longest, '\0');
  const ssize_t count = ::pread(file.descriptor(), text.data(), text.size(), 0);
  text.resize(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  text = text.substr(0, text.find('\n'));
  return text.empty() ? "another process" : text;
}

/// False if the previous holder removed the file between our opening and locking it.
bool still_has_its_name(const File& file) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.descriptor(), &opened) == 0 && ::stat(file.path().c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

fs::path lock_file(const fs::path& folder, std::string_view purpose) {
  return folder / std::format(".{}.lock", purpose);
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder, std::string_view purpose) : created_(folder) {
  try {
    create_folders(folder);
    acquire(lock_file(folder, purpose), purpose);
    file_->truncate(0);
    file_->append(this_process());
  } catch (const FileError& error) {
    release();
    throw Refusal(error.what());
  }
}

FolderLock::~FolderLock() {
  release();
}

bool FolderLock::is_held(const fs::path& folder, std::string_view purpose) {
  try {
    const File file = File::open(lock_file(folder, purpose));
    return ::flock(file.descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  } catch (const FileError&) {
    return false;
  }
}

bool FolderLock::is_held_here(const fs::path& folder, std::string_view purpose) {
  const fs::path path = lock_file(folder, purpose);
  return is_present(path) && holder_of(File::open(path)) + '\n' == this_process();
}

void FolderLock::acquire(const fs::path& path, std::string_view purpose) {
  for (int attempt = 1;; ++attempt) {
    File file = File::open_to_append(path);
    const bool locked = ::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0;
    const std::error_code code = last_system_error();
    const bool unsupported = !locked && code != std::errc::operation_would_block;
    if (unsupported) {
      log::warning(std::format("cannot lock {}: {}; take care that no second run uses this folder",
                               path.string(), code.message()));
    }
    if (unsupported || (locked && still_has_its_name(file))) {
      file_ = std::move(file);
      return;
    }
    if (attempt == attempts) {
      throw Refusal(
          std::format("the {} folder {} is in use by {}; wait for it to end, or choose "
                      "another folder",
                      purpose, path.parent_path().string(), holder_of(file)));
    }
    std::this_thread::sleep_for(pause);
  }
}

void FolderLock::release() noexcept {
  if (file_ && still_has_its_name(*file_)) {
    ::unlink(file_->path().c_str());
  }
  file_.reset();
}

}  // namespace trainer::sdk
