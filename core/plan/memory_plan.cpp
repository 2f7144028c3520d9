#include "plan/memory_plan.h"

#include <algorithm>
#include <array>
#include <format>
#include <numeric>
#include <string_view>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "observe/text.h"

namespace trainer {
namespace {

struct PlanPart {
  std::string_view field;
  std::string_view label;
  size_t bytes;
};

std::array<PlanPart, 7> device_parts(const MemoryPlan& plan) {
  return {{{"weights", "weights", plan.weights},
           {"other_models", "teacher or reference", plan.other_models},
           {"gradients", "gradients", plan.gradients},
           {"optimizer", "optimizer", plan.optimizer},
           {"activations", "activations", plan.activations()},
           {"working", "working copies", plan.working},
           {"rows", "rows", plan.batches}}};
}

std::array<PlanPart, 5> host_parts(const MemoryPlan& plan) {
  return {{{"offloaded", "offloaded state", plan.offloaded},
           {"snapshots", "snapshots", plan.snapshots},
           {"staging", "staging", plan.staging},
           {"ram_disk", "RAM disk", plan.ram_disk},
           {"program", "program", plan.program}}};
}

size_t state_of(const MemoryPlan& plan) {
  return plan.weights + plan.other_models + plan.gradients + plan.optimizer;
}

size_t copies_of(const MemoryPlan& plan) {
  return plan.offloaded + plan.snapshots + plan.staging + plan.ram_disk;
}

size_t doubt_of(const MemoryPlan& plan) {
  constexpr size_t percent = 15;
  return (plan.activations() + plan.working) / 100 * percent;
}

bool overfills_host(const MemoryPlan& plan) {
  return plan.is_on_host ? state_of(plan) + plan.batches + copies_of(plan) > plan.device_available
                         : !plan.is_host_unknown && copies_of(plan) > plan.host_available;
}

std::string list_parts(std::span<const PlanPart> parts) {
  std::string text;
  for (const PlanPart& part : parts) {
    text += part.bytes > 0 ? std::format(", {} {}", part.label, describe_size(part.bytes)) : "";
  }
  return text;
}

std::string remedy_for_copies(const MemoryPlan& plan) {
  if (plan.ram_disk > 0 && plan.advice.contains(RunProblem::ram_disk_memory)) {
    return plan.advice.at(RunProblem::ram_disk_memory);
  }
  return plan.staging > 0 && plan.is_on_host && plan.advice.contains(RunProblem::staging_memory)
             ? plan.advice.at(RunProblem::staging_memory)
             : "shard the state over more hosts with mesh.fsdp";
}

std::string remedy_for_activations(const MemoryPlan& plan) {
  if (plan.activations() == plan.cache && plan.advice.contains(RunProblem::cache_memory)) {
    return plan.advice.at(RunProblem::cache_memory);
  }
  if (plan.activations() > plan.per_sequence * plan.micro_batch_size) {
    return "lower eval.micro_batch_size";
  }
  if (plan.micro_batch_size > 1) {
    return "lower data.micro_batch_size";
  }
  const auto advice = plan.advice.find(RunProblem::activation_memory);
  return (advice != plan.advice.end() ? advice->second + ", or " : "") +
         "lower data.sequence_length";
}

}  // namespace

size_t MemoryPlan::activations() const {
  return trains ? std::max({per_sequence * micro_batch_size,
                            per_eval_sequence * eval_micro_batch_size, cache})
                : 0;
}

void MemoryPlan::keep_within_address_space() {
  if (address_space) {
    host_available = std::min(host_available, *address_space + ram_disk);  // The disk is unmapped.
    device_available = is_on_host ? host_available : device_available;
  }
}

void MemoryPlan::take_what_is_left(std::span<const size_t> needs_of_others) {
  const size_t theirs = needs_of_others.size() * device_available;
  const size_t taken = std::reduce(needs_of_others.begin(), needs_of_others.end());
  if (is_on_host && taken < theirs) {
    host_available = device_available += theirs - taken;
    keep_within_address_space();
  }
}

size_t MemoryPlan::without_activations() const {
  return state_of(*this) + working + batches + (is_on_host ? copies_of(*this) : 0);
}

size_t MemoryPlan::expected_peak() const {
  return needed() + (is_on_host ? program - ram_disk : 0);
}

bool MemoryPlan::fits_beyond_doubt() const {
  return needed() + doubt_of(*this) <= device_available;
}

bool MemoryPlan::fits() const {
  return needed() <= device_available && !overfills_host(*this);
}

int64_t MemoryPlan::sequences_that_fit(double share, int64_t batch) const {
  if (per_sequence == 0) {
    return batch;
  }
  const double room =
      (share * static_cast<double>(device_available)) - static_cast<double>(without_activations());
  return static_cast<int64_t>(
      std::clamp(room / static_cast<double>(per_sequence), 1.0, static_cast<double>(batch)));
}

void MemoryPlan::check(bool is_lenient, std::string_view further_advice) const {
  const size_t state = state_of(*this);
  if (state > device_available) {
    throw Refusal(
        std::format("the model's state needs {} of memory, and {} is available; choose a smaller "
                    "model, or shard it over more {} with mesh.fsdp{}\n"
                    "{}",
                    describe_size(state), describe_size(device_available),
                    is_on_host ? "hosts" : "devices", further_advice, describe()));
  }
  if (state + batches > device_available) {
    throw Refusal(
        std::format("the batches need {} of memory, and the model leaves {}; lower data.batch_size",
                    describe_size(batches), describe_size(device_available - state)));
  }
  const bool copies_fail = overfills_host(*this);
  if (!trains || fits()) {
    return;
  }
  const std::string remedy = copies_fail ? remedy_for_copies(*this) : remedy_for_activations(*this);
  if (is_lenient || (!copies_fail && needed() - doubt_of(*this) <= device_available)) {
    log::warning(
        std::format("this run may need more memory than is available; {}\n{}", remedy, describe()));
    return;
  }
  throw Refusal(
      std::format("this run needs more memory than is available; {}. run.check_memory=false tries "
                  "it anyway\n{}",
                  remedy, describe()));
}

std::string MemoryPlan::describe() const {
  const std::string on_device = list_parts(device_parts(*this));
  const std::string on_host = list_parts(host_parts(*this));
  const auto line = [](std::string_view place, size_t needed, std::optional<size_t> available,
                       const std::string& parts) {
    return std::format("{} {}{}:{}", place, describe_size(needed),
                       available ? " of " + describe_size(*available) : "",
                       parts.substr(std::min<size_t>(1, parts.size())));
  };
  const std::string limit =
      address_space && host_available == *address_space + ram_disk
          ? "\nmore is free, but `ulimit -v` or `ulimit -d` limits this process; raise that limit"
          : "";
  if (is_on_host) {
    return line("memory plan for a worker,", needed() + program, device_available + program,
                on_device + on_host) +
           limit;
  }
  return line("memory plan for a worker's device,", needed(), device_available, on_device) + '\n' +
         line("and for its host,", copies_of(*this) + program,
              is_host_unknown ? std::nullopt : std::optional(host_available + program), on_host) +
         limit;
}

Fields MemoryPlan::fields() const {
  Fields all{{"planned_bytes", expected_peak()},
             {"device_available_bytes", device_available},
             {"host_available_bytes", host_available},
             {"micro_batch_size", micro_batch_size},
             {"recomputed_layers", recomputed_blocks}};
  const auto add = [&](std::span<const PlanPart> parts) {
    for (const PlanPart& part : parts) {
      all.emplace_back(std::format("{}_bytes", part.field), part.bytes);
    }
  };
  add(device_parts(*this));
  add(host_parts(*this));
  return all;
}

}  // namespace trainer
