#include "launch/process_role.h"

#include <format>
#include <sstream>

#include <trainer/api/error.h>

#include "launch/slurm.h"
#include "net/environment.h"

namespace trainer {
namespace {

using StoreOwner = WorkerRole::StoreOwner;

constexpr const char* role_variable = "TRAINER_WORKER";

WorkerRole checked(WorkerRole role, std::string_view source) {
  if (role.rank >= role.workers || role.local_rank >= role.local_workers ||
      role.local_workers > role.workers) {
    throw Refusal(std::format(
        "by {}, this is rank {} of {}, and {} of {} on its host, which cannot be; correct or unset "
        "them",
        source, role.rank, role.workers, role.local_rank, role.local_workers));
  }
  return role;
}

WorkerRole from_launcher(const std::string& text) {
  WorkerRole role;
  std::istringstream fields(text);
  if (!(fields >> role.rank >> role.workers >> role.local_rank >> role.local_workers >>
        role.store.host >> role.store.port >> role.began >> role.registrar_port >>
        role.longest_silence_seconds >> role.configuration_copy)) {
    throw Refusal(
        std::format("the variable {} is for the launcher to set; unset it", role_variable));
  }
  return role;
}

/// torchrun sets these, and so do others that start PyTorch programs.
std::optional<WorkerRole> from_torch_variables() {
  const std::optional<std::string> host = variable("MASTER_ADDR");
  const std::optional<std::string> port = variable("MASTER_PORT");
  if (!host || !port || !variable("RANK") || !variable("WORLD_SIZE")) {
    return std::nullopt;
  }
  std::optional<Address> store = Address::parse(std::format("[{}]:{}", *host, *port));
  if (!store) {
    throw Refusal(
        std::format("the variable MASTER_PORT is '{}', not a port from 1 to 65535", *port));
  }
  const int local_rank = count_variable("LOCAL_RANK").value_or(0);
  const bool has_agent = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  const int workers = count_variable("WORLD_SIZE").value_or(1);
  if (!has_agent && count_variable("LOCAL_WORLD_SIZE") == workers) {
    store->host = private_host;
  }
  return checked({.rank = count_variable("RANK").value_or(0),
                  .workers = workers,
                  .local_rank = local_rank,
                  .local_workers = count_variable("LOCAL_WORLD_SIZE").value_or(local_rank + 1),
                  .store = *store,
                  .store_owner = has_agent ? StoreOwner::torchrun : StoreOwner::rank_0},
                 "the variables RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE");
}

WorkerRole from_slurm(const SlurmTask& task, const LaunchFlags& flags) {
  Address store = flags.rendezvous ? *flags.rendezvous : task.rendezvous();
  if (task.nodes == 1) {
    store.host = private_host;
  }
  return checked({.rank = task.rank,
                  .workers = task.tasks,
                  .local_rank = task.local_rank,
                  .local_workers = task.local_tasks(),
                  .store = store,
                  .store_owner = StoreOwner::rank_0},
                 "Slurm's variables");
}

LauncherRole launcher_role(const LaunchFlags& flags, const std::optional<SlurmTask>& slurm) {
  const bool is_step = slurm && slurm->is_step;
  if (is_step && !flags.nodes && slurm->tasks != slurm->nodes) {
    throw Refusal(std::format(
        "srun has started {} tasks on {} node(s), and each would start workers of its own. Give "
        "srun --ntasks-per-node=1, or leave out --workers so that each task is one worker",
        slurm->tasks, slurm->nodes));
  }
  LauncherRole role{.workers = flags.workers.value_or(1),
                    .nodes = flags.nodes.value_or(is_step ? slurm->nodes : 1),
                    .node_rank = flags.node_rank.value_or(0),
                    .shares_console = is_step};
  if (role.nodes > 1) {
    if ((!slurm || slurm->nodes == 1) && (!flags.node_rank || !flags.rendezvous)) {
      throw Refusal(std::format(
          "--nodes={} needs --node-rank (0 to {}, another on each host) and --rendezvous=HOST:PORT "
          "(an address of the host with node rank 0)",
          role.nodes, role.nodes - 1));
    }
    role.node_rank = flags.node_rank ? *flags.node_rank : slurm->node_rank;
    role.rendezvous = flags.rendezvous ? *flags.rendezvous : slurm->rendezvous();
  } else if (flags.rendezvous && !flags.nodes && !is_step) {
    throw Refusal("--rendezvous is where several hosts meet; give their number as --nodes");
  }
  if (role.node_rank >= role.nodes) {
    throw Refusal(std::format("--node-rank is {}, but counts from 0 and must be below --nodes ({})",
                              role.node_rank, role.nodes));
  }
  return role;
}

}  // namespace

std::string LauncherRole::shape() const {
  return std::format("--nodes={} --workers={}", nodes, workers);
}

std::string as_variable(const WorkerRole& role) {
  return std::format("{}={} {} {} {} {} {} {} {} {} {}", role_variable, role.rank, role.workers,
                     role.local_rank, role.local_workers, role.store.host, role.store.port,
                     role.began, role.registrar_port, role.longest_silence_seconds,
                     role.configuration_copy);
}

ProcessRole find_role(const LaunchFlags& flags, const std::function<bool()>& wants_launcher) {
  if (const std::optional<std::string> text = variable(role_variable)) {
    return from_launcher(*text);
  }
  const bool launches = flags.workers || flags.nodes || flags.node_rank;
  if (!launches && !flags.rendezvous) {
    if (const std::optional<WorkerRole> role = from_torch_variables()) {
      return *role;
    }
  } else if (variable("TORCHELASTIC_RUN_ID")) {
    throw Refusal(
        "torchrun starts the workers and says where they meet; leave out --workers, --nodes, "
        "--node-rank and --rendezvous");
  }
  const std::optional<SlurmTask> slurm = slurm_task();
  if (!launches && slurm && slurm->is_step && slurm->tasks > 1) {
    return from_slurm(*slurm, flags);
  }
  const LauncherRole launcher = launcher_role(flags, slurm);
  const bool is_alone =
      launcher.workers == 1 && launcher.nodes == 1 && !(flags.workers && wants_launcher());
  return is_alone ? ProcessRole(WorkerRole()) : ProcessRole(launcher);
}

}  // namespace trainer
