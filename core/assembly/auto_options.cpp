#include "assembly/auto_options.h"

#include <algorithm>
#include <array>
#include <format>
#include <string_view>

#include <ATen/ceil_div.h>

#include <trainer/api/log.h>
#include <trainer/api/packed_arrays.h>
#include <trainer/sdk/system/resources.h>

namespace trainer {
namespace {

struct Precision {
  std::string_view name;
  at::ScalarType dtype;
};

constexpr std::array<Precision, 3> precisions{
    {{"fp32", at::kFloat}, {"bf16", at::kBFloat16}, {"fp16", at::kHalf}}};

/// The recorded count if it is between 1 and `most`, and otherwise `fresh`.
int64_t recorded_count(const Settings& recorded, std::string_view key, int64_t most,
                       int64_t fresh) {
  const Value value = value_in(recorded, key);
  const bool usable = value.holds<int64_t>() && value.integer() >= 1 && value.integer() <= most;
  return usable ? value.integer() : fresh;
}

}  // namespace

Settings for_this_mesh(Settings recorded, const MeshShape& shape) {
  const bool is_same = std::ranges::all_of(all_axes, [&](Axis axis) {
    const Value size = value_in(recorded, std::format("mesh.{}", name_of(axis)));
    // Release 0.1.0 recorded no mesh.expert.
    return size.empty() ? axis == Axis::expert && shape.size(axis) == 1
                        : size == Value(int64_t{shape.size(axis)});
  });
  std::erase_if(recorded, [&](const Setting& setting) {
    return !is_same && (setting.key == "run.threads" || setting.key == "data.micro_batch_size");
  });
  return recorded;
}

int workers_on_my_cores(World& world, int local_workers) {
  if (world.workers() == 1) {
    return local_workers;
  }
  const std::string mine = sdk::identify_cores();
  const auto same = std::ranges::count(world.exchange("cores", mine), mine);
  return std::min(local_workers, static_cast<int>(same));
}

void resolve_threads(Options& run, const Settings& recorded, int workers_on_these_cores) {
  const int64_t cores = sdk::usable_cores();
  const int64_t share = std::max<int64_t>(1, cores / workers_on_these_cores);
  const int64_t threads =
      run.resolve("threads", recorded_count(recorded, "run.threads", share, share)).integer();
  if (threads > share) {
    log::warning(std::format(
        "run.threads is {}, but {} may use only {} of the machine's cores; run.threads=auto is "
        "likely to be faster",
        threads,
        workers_on_these_cores == 1 ? "this process"
                                    : std::format("{} workers together", workers_on_these_cores),
        cores));
  }
}

at::ScalarType resolve_dtype(Options& precision, const Backend& backend, const Settings& recorded) {
  const std::string_view fastest =
      backend.support(at::kBFloat16) == Support::native ? "bf16" : "fp32";
  std::string_view automatic = fastest;
  for (const auto& [name, dtype] : precisions) {
    if (value_in(recorded, "precision.dtype") == Value(name) &&
        backend.support(dtype) != Support::none) {
      automatic = name;
    }
  }

  if (precision.is("dtype", "cbfloat16")) {
    log::warning("cbfloat16 exists only on Cerebras' hardware, so this run uses bf16");
    precision.set("dtype", "bf16", "in place of cbfloat16");
  }
  const std::string& name = precision.resolve("dtype", automatic).string();
  const at::ScalarType dtype = std::ranges::find(precisions, name, &Precision::name)->dtype;
  const Support support = backend.support(dtype);
  if (support == Support::none) {
    precision.refuse("dtype", std::format("the backend cannot compute in it; use {}", fastest));
  }
  if (support == Support::slow && name != fastest) {
    log::warning(
        std::format("{} is slow on this processor; precision.dtype={} is faster", name, fastest));
  }
  return dtype;
}

MatmulPrecision resolve_matmul(const Options& precision, const Backend& backend) {
  if (precision.is("matmul", "full")) {
    for (const char* idle : {"matmul_passes", "full_last_steps"}) {
      precision.warn_of_no_effect(idle, "unless precision.matmul is int8 or fp8");
    }
    return {};
  }
  const bool is_int8 = precision.is("matmul", "int8");
  const MatmulFormat format = is_int8 ? MatmulFormat::int8 : MatmulFormat::fp8;
  const bool other_is_fast =
      backend.matmul_support(is_int8 ? MatmulFormat::fp8 : MatmulFormat::int8) == Support::native;
  const std::string_view other = is_int8 ? "fp8" : "int8";
  const std::string_view fastest = other_is_fast ? other : "full";
  const Support support = backend.matmul_support(format);
  if (support == Support::none) {
    precision.refuse("matmul",
                     std::format("this device cannot run matmuls in it; use {}", fastest));
  }
  if (support == Support::slow) {
    log::warning(std::format(
        "{} matmuls are only emulated here, which is slow; precision.matmul={} is faster",
        precision.string("matmul"), fastest));
  }
  return {format, precision.is("matmul_passes", "backward")};
}

WeightFormat resolve_frozen_dtype(Options& precision, const ModelGraph& graph) {
  if (!precision.is("frozen_dtype", "fp32") &&
      std::ranges::all_of(graph.parameters(), &Parameter::trainable)) {
    if (precision.origin("frozen_dtype") != origin_of_frozen_dtype) {
      precision.refuse("frozen_dtype",
                       "nothing is frozen, so it has no effect; train adapters, freeze a parameter "
                       "group, or leave it out");
    }
    precision.set("frozen_dtype", "fp32", origin_of_frozen_dtype);
  }
  const std::string& name = precision.string("frozen_dtype");
  if (const Packing packing = packing_named(name); packing != Packing::none) {
    return {at::kBFloat16, packing, /*is_only_for_matmuls=*/true};
  }
  return {std::ranges::find(precisions, name, &Precision::name)->dtype};
}

void resolve_recomputation(const DeclaredWorker& worker, MemoryPlan& plan,
                           const Settings& recorded) {
  const Options& data = worker.configuration->core("data");
  const Mesh& mesh = *worker.mesh;
  const int64_t share =
      at::ceil_div<int64_t>(data.integer("batch_size"), mesh.data_parallel_size());
  // Recomputing changes no bit, and another micro-batch size would.
  const Value& given = data.value("micro_batch_size");
  const bool resumes = value_in(recorded, "data.batch_size") == data.value("batch_size");
  plan.micro_batch_size =
      given.holds<int64_t>()
          ? std::min(given.integer(), share)
          : recorded_count(resumes ? recorded : Settings(), "data.micro_batch_size", share, 1);

  const std::vector<const Block*>& here = worker.network->layout().blocks();
  std::vector<Block*> able = worker.network->graph().blocks();
  std::erase_if(able, [&](const Block* block) {
    return !block->recompute_if_needed || std::ranges::count(here, block) == 0;
  });
  size_t count = 0;
  const auto recompute_next = [&] {
    able[count++]->recompute = true;
    plan.per_sequence = activation_bytes_per_sequence(worker);
  };
  while (count < able.size() && !plan.fits_beyond_doubt()) {
    recompute_next();
  }
  // A block's forward pass may have collectives, so the workers of a stage must agree.
  const std::string stage = std::format("{} ", mesh.index(Axis::pipeline));
  for (const std::string& theirs :
       mesh.world().exchange("recompute", stage + std::to_string(count))) {
    while (theirs.starts_with(stage) &&
           count < std::min<size_t>(able.size(), std::stoull(theirs.substr(stage.size())))) {
      recompute_next();
    }
  }
  plan.recomputed_blocks = std::ranges::count_if(here, &Block::recompute);
  if (!able.empty() && count == able.size()) {
    plan.advice.erase(RunProblem::activation_memory);
  }
}

void resolve_micro_batch(Options& data, MemoryPlan& plan, const Settings& recorded,
                         const Mesh& mesh) {
  if (data.is("micro_batch_size", "explore")) {
    data.set("micro_batch_size", "auto", data.origin("micro_batch_size"));
  } else {
    for (const char* bound : {"explore.min", "explore.max"}) {
      if (data.has(bound)) {
        data.refuse(bound, R"(it has no effect without data.micro_batch_size = "explore")");
      }
    }
  }
  // The activations are an estimate, and the allocator and the data need room too.
  constexpr double planned_share = 0.7;
  // With four micro-batches for each stage, a pipeline idles for under a fifth of a step.
  const int64_t least_micro_batches =
      mesh.size(Axis::pipeline) > 1 ? 4 * mesh.size(Axis::pipeline) : 1;
  const int64_t batch = data.integer("batch_size");
  const int64_t share = at::ceil_div<int64_t>(batch, mesh.data_parallel_size());
  const int64_t micro_batches =
      at::ceil_div<int64_t>(share, plan.sequences_that_fit(planned_share, share));
  int64_t automatic = std::min(at::ceil_div<int64_t>(share, micro_batches),
                               std::max<int64_t>(1, share / least_micro_batches));
  if (value_in(recorded, "data.batch_size") == Value(batch)) {
    // Keeping the recorded size gives identical results, which is worth giving up the margin.
    automatic = recorded_count(recorded, "data.micro_batch_size", plan.sequences_that_fit(1, share),
                               automatic);
  }
  for (const std::string& theirs :
       mesh.world().exchange("micro-batch", std::to_string(automatic))) {
    automatic = std::min<int64_t>(automatic, std::stoll(theirs));
  }
  if (data.resolve("micro_batch_size", automatic).integer() > batch) {
    data.refuse("micro_batch_size",
                std::format("it cannot be more than data.batch_size, which is {}", batch));
  }
  plan.micro_batch_size = std::min(data.integer("micro_batch_size"), share);
}

void resolve_evaluation_batch(Options& eval, const Options& data) {
  const int64_t batch = eval.resolve("batch_size", data.value("batch_size")).integer();
  const int64_t automatic = std::min(data.integer("micro_batch_size"), batch);
  if (eval.resolve("micro_batch_size", automatic).integer() > batch) {
    eval.refuse("micro_batch_size",
                std::format("it cannot be more than eval.batch_size, which is {}", batch));
  }
}

}  // namespace trainer
