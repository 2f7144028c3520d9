#include <trainer/sdk/io/lease.h>

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <format>
#include <fstream>
#include <mutex>
#include <optional>
#include <sstream>
#include <utility>

#include <trainer/api/log.h>

namespace trainer::sdk {
namespace {

std::string first_line_of(const std::filesystem::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

/// Identifies the boot and the PID namespace, within which process ids can be compared.
std::string space_of_process_ids() {
  std::error_code ignored;
  return std::format("{}/{}", first_line_of("/proc/sys/kernel/random/boot_id"),
                     std::filesystem::read_symlink("/proc/self/ns/pid", ignored).string());
}

/// It tells a process from a later one with its id. Empty if it has ended.
std::string start_time_of(pid_t pid) {
  constexpr int fields_after_state = 19;
  const std::string status = first_line_of(std::format("/proc/{}/stat", pid));
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string state;
  std::string field;
  fields >> state;
  for (int index = 0; index < fields_after_state; ++index) {
    fields >> field;
  }
  return state == "Z" ? "" : field;
}

/// Nothing if it is gone. It is opened anew, because only that makes NFS ask its server.
std::optional<std::pair<time_t, int64_t>> last_touch_of(const std::filesystem::path& path) {
  try {
    struct stat status{};
    ::fstat(File::open(path).descriptor(), &status);
    return std::pair(status.st_mtim.tv_sec, int64_t{status.st_mtim.tv_nsec});
  } catch (const FileError&) {
    return std::nullopt;
  }
}

// The hosts' clocks may differ, so only a change counts.
bool is_being_touched(const std::filesystem::path& path) {
  constexpr int looks_a_second = 5;
  const auto first = last_touch_of(path);
  for (int look = 0; first && look < Lease::seconds * looks_a_second; ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1000 / looks_a_second));
    if (const auto now = last_touch_of(path); now != first) {
      return now.has_value();
    }
  }
  return false;
}

void keep_touching(const std::stop_token& stop, const File& file) {
  std::mutex mutex;
  std::condition_variable_any never_notified;
  std::unique_lock lock(mutex);
  while (!never_notified.wait_for(lock, stop, std::chrono::seconds(1),
                                  [&] { return stop.stop_requested(); })) {
    if (last_touch_of(file.path()) && !still_has_its_name(file)) {
      log::error(std::format("{} has taken over {}, so this process ends",
                             first_line_of(file.path()), file.path().parent_path().string()));
      std::_Exit(1);
    }
    ::futimens(file.descriptor(), nullptr);
  }
}

}  // namespace

std::string Lease::signature() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return std::format("process {0} on {1}\n{2} {0} {3}\n", ::getpid(), host.data(),
                     space_of_process_ids(), start_time_of(::getpid()));
}

std::optional<bool> Lease::is_alive_here(const std::string& signature) {
  std::istringstream fields(signature.substr(signature.find('\n') + 1));
  std::string space;
  pid_t pid = 0;
  std::string start_time;
  if (fields >> space >> pid >> start_time && space == space_of_process_ids()) {
    return start_time_of(pid) == start_time;
  }
  return std::nullopt;
}

bool Lease::is_held(const std::filesystem::path& path) {
  std::string signature;
  if (!std::getline(std::ifstream(path), signature, '\0')) {
    return false;
  }
  const std::optional<bool> is_alive = is_alive_here(signature);
  return is_alive ? *is_alive : is_being_touched(path);
}

Lease::Lease(const File& file) : renewer_(keep_touching, std::cref(file)) {}

bool still_has_its_name(const File& file) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.descriptor(), &opened) == 0 && ::stat(file.path().c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

}  // namespace trainer::sdk
