#include "foreign/isolated.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <format>
#include <fstream>

#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/file.h>

namespace trainer::mdl::foreign {
namespace {

// The first byte of the answer.
constexpr char succeeded = 's';
constexpr char refused = 'r';
constexpr char found_damage = 'd';

/// The signals that a damaged file can cause, as opposed to those that a user or the system sends.
constexpr std::array crash_signals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGXCPU};

void lower_limit(int resource, rlim_t most) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = std::min(limit.rlim_cur, most);
  ::setrlimit(resource, &limit);
}

void confine(uint64_t file_size) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : crash_signals) {
    (void)std::signal(number, SIG_DFL);
    sigaddset(&signals, number);
  }
  ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  lower_limit(RLIMIT_AS, (pages * ::getpagesize()) + (size_t{1} << 30U) + (file_size / 64));
  lower_limit(RLIMIT_CPU, 5 + (file_size >> 26U));
  lower_limit(RLIMIT_CORE, 0);
}

std::string answer_of(const std::string& file, const std::function<std::string()>& work) {
  try {
    return succeeded + work();
  } catch (const Refusal& refusal) {
    return refused + std::string(refusal.what());
  } catch (const Damage& damage) {
    return found_damage + std::string(damage.what());
  } catch (const std::bad_alloc&) {
    return std::format("{}{} is damaged: it asks for too much memory", found_damage, file);
  } catch (const std::exception& error) {
    return std::format("{}{} is damaged: {}", found_damage, file, error.what());
  }
}

[[noreturn]] void serve(int pipe, const std::string& file, uint64_t file_size,
                        const std::function<std::string()>& work) noexcept {
  confine(file_size);
  const std::string answer = sdk::with_crc(answer_of(file, work));
  for (std::string_view rest = answer; !rest.empty();) {
    const ssize_t count = ::write(pipe, rest.data(), rest.size());
    if (count < 0 && errno != EINTR) {
      ::_exit(1);
    }
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
  ::_exit(0);
}

std::string read_to_end(int pipe) {
  std::string bytes;
  std::array<char, 65536> buffer{};
  for (;;) {
    const ssize_t count = ::read(pipe, buffer.data(), buffer.size());
    if (count > 0) {
      bytes.append(buffer.data(), count);
    } else if (count == 0 || errno != EINTR) {
      return bytes;
    }
  }
}

[[noreturn]] void cannot_start(const std::string& file, std::error_code cause) {
  throw Refusal(std::format("cannot start a process to read {}: {}", file, cause.message()));
}

}  // namespace

std::string run_isolated(const std::string& file, uint64_t file_size,
                         const std::function<std::string()>& work) {
  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) {
    cannot_start(file, sdk::last_system_error());
  }
  const pid_t child = ::fork();
  const std::error_code cause = sdk::last_system_error();
  ::close(pipe[child == 0 ? 0 : 1]);
  if (child == 0) {
    serve(pipe[1], file, file_size, work);
  }
  const std::string bytes = read_to_end(pipe[0]);
  ::close(pipe[0]);
  if (child < 0) {
    cannot_start(file, cause);
  }
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) {
    if (std::ranges::count(crash_signals, WTERMSIG(status)) == 0) {
      throw Error(std::format("signal {} ended the process that read {}", WTERMSIG(status), file));
    }
    sdk::damaged(file, WTERMSIG(status) == SIGXCPU ? "reading its metadata does not end"
                                                   : "its metadata makes the HDF5 library crash");
  }
  const std::string_view answer = sdk::without_crc(bytes, file);
  if (answer.starts_with(refused)) {
    throw Refusal(std::string(answer.substr(1)));
  }
  if (answer.starts_with(found_damage)) {
    throw Damage(std::string(answer.substr(1)));
  }
  return std::string(answer.substr(1));
}

}  // namespace trainer::mdl::foreign
