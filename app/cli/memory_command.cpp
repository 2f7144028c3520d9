// `check --memory`: plans a worker's memory, and looks for settings that fit if these do not.
#include <algorithm>
#include <format>
#include <optional>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/spelling.h>

#include "assembly/assembly.h"
#include "cli/commands.h"
#include "cli/findings.h"
#include "cli/output.h"
#include "cli/planned_device.h"
#include "config/setting_filter.h"
#include "mesh/mesh.h"
#include "network/network.h"
#include "objective/objective_runner.h"
#include "settings/objective_models.h"

namespace trainer {
namespace {

/// The worker that needs the most.
struct PlannedWorker {
  MemoryPlan plan;
  /// Nothing without a pipeline.
  std::optional<int> stage;
  /// The share of the model's blocks that it recomputes.
  double recomputed = 0;
  bool trains_matrices = false;
};

class MemoryPlanner {
 public:
  explicit MemoryPlanner(const Invocation& invocation)
      : invocation_(&invocation),
        settings_(training_settings(invocation)),
        device_bytes_(static_cast<size_t>(invocation.line.check.device_memory)),
        local_workers_(invocation.line.launch.workers.value_or(1)),
        workers_(local_workers_ * invocation.line.launch.nodes.value_or(1)) {
    // The cuda backend loads only where there is a GPU.
    const Value backend = value_in(settings_, "backend.name");
    imagines_gpu_ = device_bytes_ > 0 && (backend.empty() || backend == Value("cuda"));
    if (imagines_gpu_) {
      std::erase_if(settings_, [](const Setting& one) { return one.key.starts_with("backend."); });
      settings_.push_back(
          parse_override("backend.name", invocation.catalog->defaults().portable_backend));
    }
  }

  int workers() const { return workers_; }
  const Settings& settings() const { return settings_; }

  PlannedWorker plan(const Settings& changes = {}) const {
    const Settings settings = settings_ + changes;
    Configuration whole(settings, *invocation_->catalog);
    const MeshShape shape(whole.core("mesh"), workers_);
    // Only the stages of a pipeline differ much. All take the smallest of their micro-batch sizes.
    std::vector<PlannedWorker> stages;
    int64_t smallest = INT64_MAX;
    for (int stage = 0; stage < shape.size(Axis::pipeline); ++stage) {
      stages.push_back(plan_rank(settings, shape.moved(0, Axis::pipeline, stage)));
      stages.back().stage = shape.size(Axis::pipeline) > 1 ? std::optional(stage) : std::nullopt;
      smallest = std::min(smallest, stages.back().plan.micro_batch_size);
    }
    for (PlannedWorker& stage : stages) {
      MemoryPlan& plan = stage.plan;
      if (!whole.core("eval").value("micro_batch_size").holds<int64_t>()) {
        plan.eval_micro_batch_size = std::min(plan.eval_micro_batch_size, smallest);
      }
      plan.micro_batch_size = smallest;
      plan.program = stages.front().plan.program;
    }
    PlannedWorker largest = std::ranges::max(
        stages, {}, [](const PlannedWorker& one) { return one.plan.expected_peak(); });
    const int rank = shape.moved(0, Axis::pipeline, largest.stage.value_or(0));
    std::vector<size_t> neighbours;
    for (int place = 0; place < local_workers_; ++place) {
      if (const int other = rank - (rank % local_workers_) + place;
          other != rank && largest.stage) {
        neighbours.push_back(stages[shape.index(Axis::pipeline, other)].plan.needed());
      }
    }
    largest.plan.take_what_is_left(neighbours);
    return largest;
  }

 private:
  PlannedWorker plan_rank(const Settings& settings, int rank) const {
    Configuration configuration(settings, *invocation_->catalog);
    std::unique_ptr<Backend> device;
    if (device_bytes_ > 0) {
      device = std::make_unique<PlannedDevice>(
          imagines_gpu_ ? nullptr : configuration.component(Kind::backend).create<Backend>(),
          device_bytes_);
    }
    const std::unique_ptr<World> world = rehearsal_as(rank);
    Assembly assembly(configuration, Purpose::training, *world, std::move(device));
    settle_training_options(invocation_->line, configuration);
    const auto objective = ObjectiveRunner::create(
        assembly, {.catalog = invocation_->catalog,
                   .settings_to_run = settings_to_run(*invocation_->catalog),
                   .only_plans = true});
    assembly.rehearse(workers_, local_workers_);
    PlannedWorker worker{assembly.memory_plan()};
    worker.plan.is_host_unknown = device_bytes_ > 0;
    const std::vector<const Block*>& blocks = assembly.network().layout().blocks();
    worker.recomputed =
        static_cast<double>(worker.plan.recomputed_blocks) / static_cast<double>(blocks.size());
    worker.trains_matrices = std::ranges::any_of(blocks, [](const Block* block) {
      return std::ranges::any_of(block->sites, [](const Site* site) {
        return site->kind() != SiteKind::embedding && site->weight().role() != Role::head &&
               site->weight().role() != Role::embedding && site->weight().trainable();
      });
    });
    return worker;
  }

  const Invocation* invocation_;
  Settings settings_;
  size_t device_bytes_;
  int local_workers_;
  int workers_;
  bool imagines_gpu_ = false;
};

/// An option that saves memory, and roughly what it adds to a step's time. Among equals, fewer
/// changes win.
struct Saving {
  const char* key;
  const char* value;
  double cost;
};

struct Advice {
  std::vector<std::string> flags;
  PlannedWorker worker;
  double cost = 0;
};

/// Tries every choice of one or none from each of `alternatives`, on top of `required`.
std::optional<Advice> fastest_fit(const MemoryPlanner& planner, const std::vector<Saving>& required,
                                  const std::vector<std::vector<Saving>>& alternatives) {
  std::vector<std::vector<Saving>> choices{required};
  for (const std::vector<Saving>& some : alternatives) {
    for (size_t index = 0, before = choices.size(); index < before; ++index) {
      for (const Saving& saving : some) {
        choices.push_back(choices[index]);
        choices.back().push_back(saving);
      }
    }
  }
  std::optional<Advice> best;
  for (const std::vector<Saving>& choice : choices) {
    Advice advice;
    Settings changes;
    for (const auto& [key, value, cost] : choice) {
      changes.push_back(parse_override(key, value));
      advice.flags.push_back(std::format("--{}={}", key, value));
      advice.cost += cost;
    }
    try {
      advice.worker = planner.plan(changes);
    } catch (const Refusal& refusal) {
      log::debug(refusal.what());  // Not every saving goes with every job.
      continue;
    }
    // A forward pass is a third of the matmuls, or half if the weights are frozen.
    advice.cost += advice.worker.recomputed / (advice.worker.trains_matrices ? 3 : 2);
    if (advice.worker.plan.fits() && (!best || advice.cost < best->cost)) {
      best = std::move(advice);
    }
  }
  return best;
}

/// Keeps to the job's way of training if it can, since LoRA learns something else.
std::optional<Advice> advice_for(const MemoryPlanner& planner, const PlannedWorker& as_it_is) {
  constexpr double slight = 0.01;
  std::vector<std::vector<Saving>> any_job;
  for (const char* key : {"model.recompute", "data.micro_batch_size", "eval.micro_batch_size"}) {
    if (const Value given = value_in(planner.settings(), key);
        !given.empty() && given != Value("auto")) {
      any_job.push_back({{key, "auto", slight}});
    }
  }
  const auto with = [&](std::vector<std::vector<Saving>> more) {
    more.insert(more.begin(), any_job.begin(), any_job.end());
    return more;
  };
  // The state of adapters is small, so rounding it is the last resort.
  const auto on_frozen_weights = with({{{"precision.frozen_dtype", "bf16", slight},
                                        {"precision.frozen_dtype", "int8", 0.04},
                                        {"precision.frozen_dtype", "nf4", 0.05}},
                                       {{"optimizer.state_dtype", "int8", 0.3}}});
  if (!as_it_is.trains_matrices) {
    return fastest_fit(planner, {}, on_frozen_weights);
  }
  std::optional<Advice> in_full =
      fastest_fit(planner, {},
                  with({{{"optimizer.state_dtype", "int8", 2 * slight}},
                        {{"precision.master_dtype", "bf16", 3 * slight}},
                        {{"optimizer.offload", "true", 0.5}}}));
  if (in_full || value_in(planner.settings(), "run.init_from").empty()) {
    return in_full;
  }
  return fastest_fit(planner, {{"transform.lora.rank", "16", 0}}, on_frozen_weights);
}

std::string describe_passes(const MemoryPlan& plan) {
  return std::format(
      "{} sequence(s) at a time{}", plan.micro_batch_size,
      plan.recomputed_blocks > 0
          ? std::format(", and activation checkpointing for {} layer(s)", plan.recomputed_blocks)
          : "");
}

}  // namespace

ExitCode memory_command(const Invocation& invocation) {
  const MemoryPlanner planner(invocation);
  const PlannedWorker worker = planner.plan();
  Findings findings;
  findings.add(
      std::format("{} worker(s), with {}", planner.workers(), describe_passes(worker.plan)),
      {{"fits", worker.plan.fits()}});
  if (worker.stage) {
    findings.add(std::format("stage {} of the pipeline needs the most", *worker.stage),
                 {{"stage", *worker.stage}});
  }
  findings.add(worker.plan.describe(), worker.plan.fields());
  if (!worker.plan.fits()) {
    if (const std::optional<Advice> advice = advice_for(planner, worker)) {
      findings.add(
          std::format("it does not fit. The fastest settings that do, with {}, are\n  {}\n{}",
                      describe_passes(advice->worker.plan), sdk::join(advice->flags, " "),
                      advice->worker.plan.describe()),
          {{"settings_that_fit", Value::List(advice->flags.begin(), advice->flags.end())}});
    } else {
      findings.add(
          "it does not fit, even with every memory-saving setting; lower data.sequence_length, or "
          "shard the model over more devices with mesh.fsdp");
    }
  }
  print(invocation.line.json ? to_json(findings.fields) + '\n' : findings.text);
  if (Configuration(planner.settings(), *invocation.catalog).core("run").boolean("check_memory")) {
    worker.plan.check(/*is_lenient=*/false, /*further_advice=*/"");
  }
  return ExitCode::done;
}

}  // namespace trainer
