// A library for LD_PRELOAD that makes the disk misbehave under the real checkpointer.
//
//   DISK_FAULT_PATH   the writes, syncs and renames of paths that hold this text are affected,
//   DISK_FAULT_AFTER  once this many have gone through; many in a row on one path count as three
//   DISK_FAULT        kill: SIGKILL; full: fail with ENOSPC; a path: wait until that file exists
#include <dlfcn.h>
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

bool fails(const std::string& path) {
  static std::atomic<int> counted{0};
  if (path.find(variable("DISK_FAULT_PATH")) == std::string::npos) {
    return false;
  }
  thread_local std::string previous;
  thread_local int repeats = 0;
  repeats = std::exchange(previous, path) == path ? repeats + 1 : 0;
  if (counted < std::stoi(variable("DISK_FAULT_AFTER"))) {
    counted += repeats < 3 ? 1 : 0;
    return false;
  }
  const std::string fault = variable("DISK_FAULT");
  if (fault == "full") {
    errno = ENOSPC;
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
  return fails(from) ? -1 : real<decltype(rename)>("rename")(from, to);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
