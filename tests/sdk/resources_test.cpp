#include <trainer/sdk/system/resources.h>

#include <sched.h>

#include <string>
#include <thread>

#include "testing.h"

namespace trainer::testing {
namespace {

constexpr size_t mebibyte = 1U << 20U;

/// The /proc and /sys of a machine with 64 processors and 1024 MiB free.
class Machine {
 public:
  Machine() {
    allow("0-63");
    root_.write("proc/meminfo", "MemTotal: 4194304 kB\nMemFree: 10 kB\nMemAvailable: 1048576 kB\n");
  }

  void allow(const std::string& processors) const {
    root_.write("proc/self/status", "Name:\ttrainer\nCpus_allowed_list:\t" + processors + '\n');
  }

  /// Processors n and n + 32 become the two threads of one core.
  void pair_threads() const {
    for (int processor = 0; processor < 64; ++processor) {
      root_.write("sys/devices/system/cpu/cpu" + std::to_string(processor) +
                      "/topology/thread_siblings_list",
                  std::to_string(processor % 32) + ',' + std::to_string(32 + (processor % 32)));
    }
  }

  void use_version_2(const std::string& group) const {
    root_.write("proc/self/cgroup", "0::" + group + '\n');
    root_.write("proc/self/mountinfo",
                "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
                "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n");
  }

  /// `subtree` is the part of the hierarchy that is mounted.
  void use_version_1(const std::string& group, const std::string& subtree) const {
    root_.write("proc/self/cgroup",
                "5:cpuset:/other\n4:cpu,cpuacct:" + group + "\n3:memory:" + group + "\n0::/\n");
    std::string mounts;
    for (const std::string name : {"cpuset", "cpu,cpuacct", "memory"}) {
      mounts += "30 25 0:26 " + subtree + " /sys/fs/cgroup/" + name + " rw - cgroup cgroup rw," +
                name + '\n';
    }
    root_.write("proc/self/mountinfo", mounts);
  }

  void set(const std::string& file, const std::string& text) const {
    root_.write("sys/fs/cgroup/" + file, text + '\n');
  }

  int cores() const { return sdk::usable_cores(root_.path()); }
  size_t memory() const { return sdk::available_memory(root_.path()); }

 private:
  ScratchFolder root_;
};

std::string in_bytes(size_t mebibytes) {
  return std::to_string(mebibytes * mebibyte);
}

TEST_CASE_FIXTURE(Machine, "L6 the cores are those that affinity allows") {
  CHECK(cores() == 64);
  allow("0-1,7,40");
  CHECK(cores() == 4);
}

TEST_CASE_FIXTURE(Machine, "the threads of one core count once, and offline ones not at all") {
  pair_threads();
  CHECK(cores() == 32);
  allow("0-1,32-34,64-127");
  CHECK(cores() == 3);
}

TEST_CASE_FIXTURE(Machine, "L6 the tightest quota on the way to a version 2 group caps the cores") {
  use_version_2("/jobs/mine");
  set("jobs/other/cpu.max", "100000 100000");
  set("jobs/mine/cpu.max", "max 100000");
  CHECK(cores() == 64);
  set("jobs/mine/cpu.max", "800000 100000");
  CHECK(cores() == 8);
  set("jobs/cpu.max", "225000 50000");
  CHECK(cores() == 4);
  allow("0-1");
  CHECK(cores() == 2);
  set("cpu.max", "10000 100000");
  CHECK(cores() == 1);
}

TEST_CASE_FIXTURE(Machine, "L6 a version 1 quota caps the cores, on a host and in a container") {
  std::string folder = "cpu,cpuacct/";
  SUBCASE("on a host") {
    use_version_1("/docker/abc", "/");
    folder += "docker/abc/";
  }
  SUBCASE("in a container") {
    use_version_1("/docker/abc", "/docker/abc");
  }
  set(folder + "cpu.cfs_period_us", "100000");
  set(folder + "cpu.cfs_quota_us", "-1");
  CHECK(cores() == 64);
  set(folder + "cpu.cfs_quota_us", "400000");
  CHECK(cores() == 4);
}

TEST_CASE_FIXTURE(Machine, "memory is what a version 2 limit leaves, with cached files as free") {
  use_version_2("/job");
  set("job/memory.max", "max");
  set("job/memory.current", in_bytes(300));
  CHECK(memory() == 1024 * mebibyte);
  set("job/memory.max", in_bytes(500));
  CHECK(memory() == 200 * mebibyte);
  set("job/memory.stat", "anon 1\ninactive_file " + in_bytes(70) + "\nactive_file " + in_bytes(30));
  CHECK(memory() == 300 * mebibyte);
  set("job/memory.high", in_bytes(100));
  CHECK(memory() == 0);
}

TEST_CASE_FIXTURE(Machine, "memory is what a version 1 limit leaves") {
  use_version_1("/job", "/");
  set("memory/job/memory.limit_in_bytes", "9223372036854771712");
  set("memory/job/memory.usage_in_bytes", in_bytes(300));
  CHECK(memory() == 1024 * mebibyte);
  set("memory/job/memory.limit_in_bytes", in_bytes(500));
  set("memory/job/memory.stat", "inactive_file 0\ntotal_inactive_file " + in_bytes(50));
  CHECK(memory() == 250 * mebibyte);
}

TEST_CASE("with no /proc there is still an answer") {
  const ScratchFolder empty;
  CHECK(sdk::usable_cores(empty.path()) == std::thread::hardware_concurrency());
  CHECK(sdk::available_memory(empty.path()) > 0);
}

TEST_CASE("L6 this machine's own affinity is seen") {
  cpu_set_t before;
  REQUIRE(sched_getaffinity(0, sizeof(before), &before) == 0);
  CHECK(sdk::usable_cores() <= CPU_COUNT(&before));
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof(one), &one) == 0);
  CHECK(sdk::usable_cores() == 1);
  REQUIRE(sched_setaffinity(0, sizeof(before), &before) == 0);
}

}  // namespace
}  // namespace trainer::testing
