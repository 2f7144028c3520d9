#include <trainer/sdk/io/folder_lock.h>

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <format>
#include <string>
#include <thread>
#include <utility>

#include <trainer/sdk/io/lease.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

// A killed holder keeps its lock until the system has torn it down, and a new holder takes a moment
// to write its name.
constexpr std::chrono::seconds patience{1};
constexpr std::chrono::milliseconds pause{25};

std::string holder_of(const File& file) {
  constexpr size_t longest = 512;
  std::string text(longest, '\0');
  const ssize_t count = ::pread(file.descriptor(), text.data(), text.size(), 0);
  text.resize(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  text = text.substr(0, text.find('\n'));
  return text.empty() ? "another process" : text;
}

bool names_this_process(const File& file) {
  return Lease::signature().starts_with(holder_of(file) + '\n');
}

void sign(File& file) {
  file.truncate(0);
  file.append(Lease::signature());
}

/// Replaces the file by a new one, so that a former holder that wakes up can tell.
bool take_over(File& file) {
  // If two processes take over at once, the later has replaced the other's file after this long.
  constexpr std::chrono::milliseconds time_to_settle{100};
  if (!still_has_its_name(file)) {
    return false;
  }
  ::unlink(file.path().c_str());
  file = File::open_to_append(file.path());
  file.append(Lease::signature());
  file.sync();
  std::this_thread::sleep_for(time_to_settle);
  return still_has_its_name(file) && names_this_process(file);
}

fs::path lock_file(const fs::path& folder, std::string_view purpose) {
  return folder / std::format(".{}.lock", purpose);
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder, std::string_view purpose) : created_(folder) {
  try {
    create_folders(folder);
    acquire(lock_file(folder, purpose), purpose);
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
    return ::flock(file.descriptor(), LOCK_SH | LOCK_NB) != 0 &&
           (errno == EWOULDBLOCK || Lease::is_held(file.path()));
  } catch (const FileError&) {
    return false;
  }
}

bool FolderLock::is_held_here(const fs::path& folder, std::string_view purpose) {
  const fs::path path = lock_file(folder, purpose);
  return is_present(path) && names_this_process(File::open(path));
}

void FolderLock::acquire(const fs::path& path, std::string_view purpose) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (true) {
    const bool is_last_attempt = std::chrono::steady_clock::now() >= deadline;
    File file = File::open_to_append(path);
    if (::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) {
      // The previous holder may have removed the file between our opening and locking it.
      if (still_has_its_name(file)) {
        sign(file_.emplace(std::move(file)));
        return;
      }
    } else if (errno != EWOULDBLOCK && !Lease::is_held(path) && take_over(file)) {
      lease_ = std::make_unique<Lease>(file_.emplace(std::move(file)));
      return;
    }
    if (is_last_attempt) {
      throw Refusal(
          std::format("the {} folder {} is in use by {}; wait for it to end, or choose "
                      "another folder",
                      purpose, path.parent_path().string(), holder_of(file)));
    }
    std::this_thread::sleep_for(pause);
  }
}

void FolderLock::release() noexcept {
  lease_.reset();
  if (file_ && still_has_its_name(*file_)) {
    ::unlink(file_->path().c_str());
  }
  file_.reset();
}

}  // namespace trainer::sdk
