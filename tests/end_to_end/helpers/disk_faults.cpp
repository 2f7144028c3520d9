// A library for LD_PRELOAD that makes the disk misbehave under the real checkpointer.
//
//   DISK_FAULT_PATH   the writes, syncs and renames of paths that hold this text are affected,
//   DISK_FAULT_AFTER  once this many have gone through; many in a row on one path count as three
//   DISK_FAULT        kill: SIGKILL; full: fail with ENOSPC; a path: wait until that file exists
//                     close: only the closing of files that were written fails, as on NFS
//                     no-folder-renames: only the renaming of folders fails, as on gcsfuse
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>
#include <utility>

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

/// `kind` names a fault that strikes this call alone.
bool fails(const std::string& path, const std::string& kind = "") {
  static std::atomic<int> counted{0};
  const std::string fault = variable("DISK_FAULT");
  const bool is_particular = fault == "close" || fault == "no-folder-renames";
  if (path.find(variable("DISK_FAULT_PATH")) == std::string::npos ||
      kind != (is_particular ? fault : "")) {
    return false;
  }
  thread_local std::string previous;
  thread_local int repeats = 0;
  repeats = std::exchange(previous, path) == path ? repeats + 1 : 0;
  if (counted < std::stoi(variable("DISK_FAULT_AFTER"))) {
    counted += repeats < 3 ? 1 : 0;
    return false;
  }
  if (fault == "full" || is_particular) {
    errno = fault == "no-folder-renames" ? EMFILE : ENOSPC;
    return true;
  }
  if (fault == "kill") {
    (void)std::raise(SIGKILL);
  }
  while (!std::filesystem::exists(fault)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" {

ssize_t write(int descriptor, const void* bytes, size_t count) {
  return fails(path_of(descriptor)) ? -1 : real<decltype(write)>("write")(descriptor, bytes, count);
}

int fsync(int descriptor) {
  return fails(path_of(descriptor)) ? -1 : real<decltype(fsync)>("fsync")(descriptor);
}

int rename(const char* from, const char* to) noexcept {
  std::error_code ignored;
  const bool is_refused = fails(from) || (std::filesystem::is_directory(from, ignored) &&
                                          fails(from, "no-folder-renames"));
  return is_refused ? -1 : real<decltype(rename)>("rename")(from, to);
}

int close(int descriptor) {
  const bool was_written = (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_WRONLY;
  const std::string path = was_written ? path_of(descriptor) : "";
  const int result = real<decltype(close)>("close")(descriptor);
  return was_written && fails(path, "close") ? -1 : result;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
