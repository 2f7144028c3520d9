#include <trainer/sdk/system/resources.h>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

using Words = std::vector<std::string>;

/// Empty if the file cannot be read: every source here is optional.
std::vector<Words> read_lines(const fs::path& file) {
  std::vector<Words> lines;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    std::istringstream words(line);
    lines.emplace_back();
    for (std::string word; words >> word;) {
      lines.back().push_back(word);
    }
  }
  return lines;
}

/// Nothing for "max" and -1, the two spellings of no limit.
std::optional<uint64_t> to_number(std::string_view text) {
  uint64_t number = 0;
  const std::errc error = std::from_chars(text.data(), text.data() + text.size(), number).ec;
  return error == std::errc() ? std::optional(number) : std::nullopt;
}

std::string read_word(const fs::path& file, size_t index = 0) {
  const std::vector<Words> lines = read_lines(file);
  return lines.empty() || index >= lines.front().size() ? "" : lines.front()[index];
}

/// The word after `key`, in a file with one key on each line.
std::string read_field(const fs::path& file, std::string_view key) {
  for (const Words& line : read_lines(file)) {
    if (line.size() > 1 && line[0] == key) {
      return line[1];
    }
  }
  return "";
}

bool is_listed(const std::string& item, const std::string& comma_separated) {
  return (',' + comma_separated + ',').find(',' + item + ',') != std::string::npos;
}

/// This process's group in the hierarchy of a version 1 `controller`, or with none in version 2.
std::optional<fs::path> own_group(const fs::path& root, const std::string& controller) {
  std::ifstream stream(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(stream, id, ':') &&
                                           std::getline(stream, controllers, ':') &&
                                           std::getline(stream, group);) {
    if (is_listed(controller, controllers)) {
      return group;
    }
  }
  return std::nullopt;
}

/// The folders of this process's control groups and their ancestors, any of which may set a limit.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  // ID PARENT DEVICE SUBTREE MOUNT_POINT OPTIONS... - TYPE SOURCE CONTROLLERS
  for (const Words& mount : read_lines(root / "proc/self/mountinfo")) {
    if (mount.size() < 10) {
      continue;
    }
    const std::string& type = mount[mount.size() - 3];
    if (type != "cgroup2" && (type != "cgroup" || !is_listed(controller, mount.back()))) {
      continue;
    }
    folders.push_back(root / fs::path(mount[4]).relative_path());
    const fs::path group = own_group(root, type == "cgroup" ? controller : "").value_or(mount[3]);
    // A container's mount shows only its own subtree.
    for (const fs::path& part : group.lexically_relative(mount[3])) {
      if (part == "..") {
        break;
      }
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

uint64_t allowed_physical_cores(const fs::path& root) {
  std::set<std::string> cores;
  std::istringstream ranges(read_field(root / "proc/self/status", "Cpus_allowed_list:"));
  const fs::path processors = root / "sys/devices/system/cpu";
  const bool has_topology = !read_word(processors / "cpu0/topology/thread_siblings_list").empty();
  for (std::string range; std::getline(ranges, range, ',');) {
    const uint64_t first = to_number(range).value_or(0);
    const uint64_t last = to_number(range.substr(range.find('-') + 1)).value_or(first);
    for (uint64_t processor = first; processor <= last; ++processor) {
      // The hardware threads of one core share a list of siblings; an offline one has none.
      const std::string name = "cpu" + std::to_string(processor);
      cores.insert(has_topology ? read_word(processors / name / "topology/thread_siblings_list")
                                : name);
    }
  }
  cores.erase("");
  return cores.empty() ? std::thread::hardware_concurrency() : cores.size();
}

}  // namespace

int usable_cores(const fs::path& root) {
  uint64_t cores = allowed_physical_cores(root);
  // Rounded down: threads that meet at barriers all stall when one is throttled.
  const auto apply_quota = [&](const std::string& quota_text, const std::string& period_text) {
    const std::optional<uint64_t> quota = to_number(quota_text);
    const uint64_t period = to_number(period_text).value_or(0);
    if (quota && period > 0) {
      cores = std::min(cores, *quota / period);
    }
  };
  for (const fs::path& group : group_folders(root, "cpu")) {
    apply_quota(read_word(group / "cpu.max"), read_word(group / "cpu.max", 1));
    apply_quota(read_word(group / "cpu.cfs_quota_us"), read_word(group / "cpu.cfs_period_us"));
  }
  return static_cast<int>(std::max<uint64_t>(cores, 1));
}

std::string identify_cores(const fs::path& root) {
  return read_word(root / "proc/sys/kernel/random/boot_id") + ' ' +
         read_field(root / "proc/self/status", "Cpus_allowed_list:");
}

size_t available_memory(const fs::path& root) {
  const auto kibibytes = to_number(read_field(root / "proc/meminfo", "MemAvailable:"));
  uint64_t bytes = kibibytes
                       ? *kibibytes * 1024
                       : static_cast<uint64_t>(sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE));
  for (const fs::path& group : group_folders(root, "memory")) {
    const auto apply_limit = [&](const char* limit_file, const char* usage_file,
                                 const std::string& prefix) {
      if (const std::optional<uint64_t> limit = to_number(read_word(group / limit_file))) {
        uint64_t used = to_number(read_word(group / usage_file)).value_or(0);
        // Cached files count as used, but the kernel drops them before it enforces the limit.
        for (const char* cache : {"inactive_file", "active_file"}) {
          const auto cached = to_number(read_field(group / "memory.stat", prefix + cache));
          used -= std::min(used, cached.value_or(0));
        }
        bytes = std::min(bytes, *limit - std::min(*limit, used));
      }
    };
    apply_limit("memory.max", "memory.current", "");
    apply_limit("memory.high", "memory.current", "");
    apply_limit("memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
  }
  return bytes;
}

std::optional<size_t> address_space_left() {
  std::optional<size_t> left;
  for (const auto& [resource, usage] :
       {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
      const size_t used = to_number(read_field("/proc/self/status", usage)).value_or(0) * 1024;
      const size_t room = limit.rlim_cur - std::min<size_t>(limit.rlim_cur, used);
      left = std::min(left.value_or(room), room);
    }
  }
  return left;
}

size_t resident_memory() {
  return to_number(read_field("/proc/self/status", "VmRSS:")).value_or(0) * 1024;
}

size_t peak_resident_memory() {
  return to_number(read_field("/proc/self/status", "VmHWM:")).value_or(0) * 1024;
}

}  // namespace trainer::sdk
