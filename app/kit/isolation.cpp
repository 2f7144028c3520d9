#include "kit/isolation.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <format>
#include <optional>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "world/explain.h"
#include "world/stop_signals.h"

namespace trainer::kit {
namespace {

constexpr unsigned deadline_seconds = 600;

using Text = std::array<char, 2048>;

/// A report lies in memory that a check shares with the kit, so it outlasts a crash.
struct Report {
  std::optional<Result> result;
  Text activity{};
  Text reason{};
};

Report& shared_report() {
  static void* const page =
      mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) {
    throw Error("cannot map memory for a check: " + sdk::last_system_error().message());
  }
  return *static_cast<Report*>(page);
}

void store(Text& text, std::string_view content) {
  text.at(content.copy(text.data(), text.size() - 1)) = '\0';
}

/// Gives the status of a child that runs `work`, and never outlives this process.
int in_child(const std::function<void()>& work) {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent) {
      work();
    }
    _exit(1);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) {
    throw Error("cannot run a process for a check: " + sdk::last_system_error().message());
  }
  return status;
}

std::string describe_death(int status) {
  if (!WIFSIGNALED(status)) {
    return "it ended the process";
  }
  return WTERMSIG(status) == SIGALRM
             ? std::format("it did not end within {} seconds", deadline_seconds)
             : "it crashed with " + signal_name(WTERMSIG(status));
}

}  // namespace

Outcome run_isolated(const std::function<void()>& check) {
  Report& report = shared_report() = {};
  const int status = in_child([&] {
    alarm(deadline_seconds);
    dup2(STDERR_FILENO, STDOUT_FILENO);  // What a plugin prints is no result.
    try {
      check();
      report.result = Result::passed;
    } catch (const Skip& skip) {
      store(report.reason, skip.what());
      report.result = Result::skipped;
    } catch (const std::exception& error) {
      store(report.reason, explain(error));
      report.result = Result::failed;
    }
  });
  Outcome outcome{report.result.value_or(Result::failed),
                  report.result ? report.reason.data() : describe_death(status)};
  if (outcome.result == Result::failed && report.activity.front() != '\0') {
    outcome.reason = std::format("{}: {}", report.activity.data(), outcome.reason);
  }
  return outcome;
}

void doing(std::string_view what) {
  store(shared_report().activity, what);
}

int run_program(const std::vector<std::string>& arguments, const std::filesystem::path& output) {
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(command.size() + 1);
  std::ranges::transform(command, argv.begin(), [](std::string& word) { return word.data(); });
  const sdk::File file = sdk::File::create(output);
  const int status = in_child([&] {
    dup2(file.descriptor(), STDOUT_FILENO);
    dup2(file.descriptor(), STDERR_FILENO);
    execv(argv.front(), argv.data());
  });
  if (!WIFEXITED(status)) {
    throw Error(describe_death(status));
  }
  return WEXITSTATUS(status);
}

}  // namespace trainer::kit
