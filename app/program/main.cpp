// bin/trainer only loads the real program, so that LibTorch stays out of the global symbol scope.
// libtorch_cpu.so exports weak template symbols of the oneDNN that is built into it. Were they
// global, a plugin's own oneDNN, of another version, would bind to them.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "cli/entry.h"

namespace {

int cannot_start(const char* reason) {
  (void)std::fprintf(stderr, "trainer cannot start: %s\n", reason);
  return 1;
}

// LibTorch's destructors unregister every operator, which takes as long as a short command. Exit
// handlers run in reverse order, so those of the plugins, which are loaded later, still run.
void skip_libtorchs_destructors() {
#if !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)  // These report at the very end.
  on_exit(
      [](int status, void* /*argument*/) {
        (void)std::fflush(nullptr);
        std::_Exit(status);
      },
      nullptr);
#endif
}

// glibc reserves 64 MiB of addresses for each thread that allocates, which `ulimit -v` counts.
void spare_a_limited_address_space() {
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  }
}

// Registering LibTorch's operators fills some 50 MB of the heap, whose page faults would take a
// fifth of the start. So the heap grows now, and Linux 6.1 or later gives it huge pages.
void prepare_the_heap() {
  constexpr size_t block = size_t{64} << 10U;  // malloc would map much larger ones apart.
  constexpr int collapse_into_huge_pages = 25;
  std::array<void*, 704> blocks{};
  auto* const first = static_cast<char*>(::sbrk(0));
  std::ranges::generate(blocks, [] { return std::malloc(block); });
  ::madvise(first, static_cast<char*>(::sbrk(0)) - first, collapse_into_huge_pages);
  // The last block stays, or malloc would give the others back to the system.
  [[maybe_unused]] static void* volatile const kept = blocks.back();
  std::for_each(blocks.begin(), blocks.end() - 1, std::free);
}

}  // namespace

int main(int argc, char** argv) {
  // A request for a checkpoint waits for its handler, and does not end a run that is starting.
  sigset_t held;
  sigemptyset(&held);
  sigaddset(&held, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &held, nullptr);

  spare_a_limited_address_space();
  prepare_the_heap();

  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) {
    return cannot_start("it finds its parts through /proc/self/exe, which cannot be read");
  }
  const std::filesystem::path prefix = program.parent_path().parent_path();
  void* core = dlopen((prefix / "lib/libtrainer_core.so").c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* entry = core != nullptr ? dlsym(core, "trainer_main") : nullptr;
  if (entry == nullptr) {
    return cannot_start(dlerror());  // NOLINT(concurrency-mt-unsafe): there is one thread.
  }
  skip_libtorchs_destructors();
  return reinterpret_cast<decltype(&trainer_main)>(entry)(argc, argv, prefix.c_str());
}
