#include "launch/slurm.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <string>

#include "net/environment.h"

namespace trainer {
namespace {

/// Slurm's own steps, such as the shell of `salloc`, have numbers from here on.
constexpr int64_t first_special_step = 0xfffffff0;

int first_count(const char* preferred, const char* other, int otherwise) {
  return count_variable(preferred).value_or(count_variable(other).value_or(otherwise));
}

/// Returns "gpu07" for "gpu[07-09,12],login1".
std::string first_host(std::string_view list) {
  std::string host;
  bool in_brackets = false;
  bool past_first_number = false;
  for (const char next : list) {
    if (next == '[' || next == ']') {
      in_brackets = next == '[';
      past_first_number = false;
    } else if (!in_brackets && next == ',') {
      break;
    } else if (in_brackets && (next == ',' || next == '-')) {
      past_first_number = true;
    } else if (!past_first_number) {
      host += next;
    }
  }
  return host;
}

bool has_terminal() {
  const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (terminal >= 0) {
    close(terminal);
  }
  return terminal >= 0;
}

/// Whether the task is the shell of `srun --pty`, and this a command typed there. Such a task alone
/// leads a session with a terminal. SLURM_PTY_PORT is not enough to go by, since every `srun` typed
/// in an interactive shell hands it on to its tasks.
bool is_in_interactive_shell() {
  const std::optional<pid_t> task = count_variable<pid_t>("SLURM_TASK_PID");
  if (!variable("SLURM_PTY_PORT") || count_variable("SLURM_PROCID") > 0 || task == getpid()) {
    return false;
  }
  const pid_t session = task ? getsid(*task) : -1;
  return session >= 0 ? session == task : has_terminal();  // A container may hide the task.
}

}  // namespace

// The list reads "4(x2),3": two nodes with four tasks, then one with three.
int SlurmTask::local_tasks() const {
  std::istringstream list(variable("SLURM_STEP_TASKS_PER_NODE")
                              .value_or(variable("SLURM_TASKS_PER_NODE").value_or("")));
  int nodes_so_far = 0;
  for (int count = 0; nodes > 1 && list >> count; list.ignore()) {
    int repeats = 1;
    if (list.peek() == '(') {
      (list.ignore(2) >> repeats).ignore();
    }
    nodes_so_far += repeats;
    if (node_rank < nodes_so_far) {
      return count;
    }
  }
  return (tasks + nodes - 1) / nodes;
}

Address SlurmTask::rendezvous() const {
  // These ports lie below those that the system hands out by itself.
  constexpr int64_t first_port = 20000;
  constexpr int64_t ports = 10000;
  constexpr int64_t steps_a_job = 17;
  const int64_t job = count_variable<int64_t>("SLURM_JOB_ID").value_or(0) % ports;
  const int64_t step = is_step ? count_variable<int64_t>("SLURM_STEP_ID").value_or(0) : 0;
  const auto port = static_cast<uint16_t>(first_port + (((job * steps_a_job) + step) % ports));
  if (nodes == 1) {
    return {private_host, port};
  }
  const std::string host = first_host(
      variable("SLURM_STEP_NODELIST").value_or(variable("SLURM_JOB_NODELIST").value_or("")));
  if (host.empty()) {
    throw Refusal("Slurm's variables name no host; give --rendezvous=HOST:PORT");
  }
  return {host, port};
}

std::optional<SlurmTask> slurm_task() {
  if (!variable("SLURM_JOB_ID")) {
    return std::nullopt;
  }
  const std::optional<int64_t> step = count_variable<int64_t>("SLURM_STEP_ID");
  return SlurmTask{.is_step = step && *step < first_special_step && !is_in_interactive_shell(),
                   .rank = count_variable("SLURM_PROCID").value_or(0),
                   .tasks = first_count("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", 1),
                   .local_rank = count_variable("SLURM_LOCALID").value_or(0),
                   .node_rank = count_variable("SLURM_NODEID").value_or(0),
                   .nodes = std::max(first_count("SLURM_STEP_NUM_NODES", "SLURM_NNODES", 1), 1)};
}

}  // namespace trainer
