#include "plan/estimates.h"

#include <algorithm>
#include <optional>
#include <set>

#include <trainer/sdk/system/resources.h>

#include "loop/assembly.h"
#include "loop/live_state.h"
#include "loop/network.h"
#include "loop/rows.h"

namespace trainer {
namespace {

/// The residual stream that a block takes is fp32 in any case.
size_t kept_per_token(const Block& block, at::ScalarType dtype) {
  const size_t stream = std::min(block.input_bytes_per_token, block.activation_bytes_per_token);
  return stream +
         ((block.activation_bytes_per_token - stream) / sizeof(float) * c10::elementSize(dtype));
}

size_t passing_bytes_per_row(const Assembly& assembly, at::ScalarType dtype) {
  size_t largest = 0;
  for (const Block* block : assembly.network().layout().blocks()) {
    largest = std::max(largest, kept_per_token(*block, dtype));
  }
  return largest * assembly.sequence_length() / assembly.mesh().size(Axis::context);
}

size_t activation_bytes_per_row(const Assembly& assembly, at::ScalarType dtype) {
  size_t kept = 0;
  for (const Block* block : assembly.network().layout().blocks()) {
    kept += block->recompute ? block->input_bytes_per_token : kept_per_token(*block, dtype);
  }
  const Mesh& mesh = assembly.mesh();
  const size_t in_flight = mesh.size(Axis::pipeline) - mesh.index(Axis::pipeline);
  // The largest block counts again, for its recomputation or for the gradients within it.
  return (in_flight * kept * assembly.sequence_length() / mesh.size(Axis::context)) +
         passing_bytes_per_row(assembly, dtype);
}

Workload workload_of(const Assembly& assembly, at::ScalarType dtype, int64_t rows) {
  const Mesh& mesh = assembly.mesh();
  Workload workload{.dtype = dtype,
                    .tokens = rows * assembly.sequence_length() / mesh.size(Axis::context),
                    .vocabulary = 1,
                    .generates = assembly.purpose() == Purpose::generation};
  int64_t passing = 0;
  std::set<const Parameter*> seen;
  for (const Block* block : assembly.network().layout().blocks()) {
    int64_t of_block = 0;
    for (const Site* site : block->sites) {
      const Parameter& weight = site->weight();
      if (site->kind() != SiteKind::linear || !seen.insert(&weight).second) {
        continue;
      }
      const int64_t elements =
          weight.stored_type() == dtype ? 0 : element_count(weight.part().extent);
      (weight.is_held_once() || mesh.size(Axis::fsdp) > 1 ? of_block
                                                          : workload.multiplied_weights) +=
          elements;
      if (weight.role() == Role::head || weight.role() == Role::embedding) {
        workload.vocabulary = weight.part().extent[0];
      }
    }
    passing = std::max(passing, of_block);
  }
  workload.multiplied_weights += passing;
  return workload;
}

SaveSizes save_sizes(const Assembly& assembly, int local_workers) {
  const Mesh& mesh = assembly.mesh();
  const size_t state = assembly.network().state_bytes();
  const int copies = mesh.size(Axis::data) * mesh.size(Axis::context);
  const int in_one_copy =
      mesh.size(Axis::fsdp) * mesh.size(Axis::tensor) * mesh.size(Axis::pipeline);
  return {.own = state / copies,
          .constant = assembly.network().frozen_bytes() / copies,
          .of_its_host = state / std::max(1, local_workers / in_one_copy),
          .is_on_device = !assembly.backend().memory().is_host()};
}

/// Less what the threads that are yet to start will reserve.
std::optional<size_t> address_space_for(const Assembly& assembly) {
  constexpr size_t stack = size_t{8} << 20U;
  // A few read and save, and each group of workers has several.
  const size_t threads = assembly.configuration().core("run").integer("threads") +
                         (assembly.world().seats() > 1 ? 20 : 4);
  // The allocators map memory in large pieces, and the kernels' libraries load on first use.
  constexpr size_t slack = size_t{96} << 20U;
  const std::optional<size_t> left = sdk::address_space_left();
  const size_t reserved = slack + (threads * stack);
  return left ? std::optional(*left - std::min(*left, reserved)) : std::nullopt;
}

}  // namespace

MemoryPlan plan_memory(const Assembly& assembly, at::ScalarType dtype, int local_workers) {
  const bool trains = assembly.purpose() == Purpose::training;
  const Network& network = assembly.network();
  const Backend& backend = assembly.backend();
  const Options& data = assembly.configuration().core("data");
  const int64_t share =
      std::max<int64_t>(1, data.integer("batch_size") / assembly.mesh().row_shares());
  const Value& micro_batch = data.value("micro_batch_size");
  const int64_t most_rows =
      micro_batch.holds<int64_t>() ? std::min(share, micro_batch.integer()) : share;
  const int64_t step_tokens = share * assembly.sequence_length();
  const Checkpointer* checkpointer = assembly.checkpointer();
  const SaveMemory saves = checkpointer != nullptr
                               ? checkpointer->memory_for(save_sizes(assembly, local_workers))
                               : SaveMemory();
  const size_t device_available =
      backend.available_bytes() / (backend.device().is_cpu() ? local_workers : 1);
  const bool is_on_host = assembly.backend().memory().is_host();
  MemoryPlan plan{
      .is_on_host = is_on_host,
      .trains = trains,
      .device_available = device_available,
      .host_available = is_on_host ? device_available : sdk::available_memory() / local_workers,
      .address_space = address_space_for(assembly),
      .weights = network.weight_bytes(),
      .gradients = trains ? network.weight_bytes() - network.frozen_bytes() : 0,
      .optimizer = network.state_bytes() - network.weight_bytes(),
      .working = network.working_bytes(trains) +
                 backend.working_bytes(workload_of(assembly, dtype, most_rows)),
      .rows = trains ? (steps_read_ahead(step_tokens) + 1) * step_tokens * row_bytes_per_token : 0,
      .per_row = activation_bytes_per_row(assembly, dtype),
      .per_evaluated_row = passing_bytes_per_row(assembly, dtype),
      .snapshots = trains ? snapshots_kept(assembly.configuration()) * network.state_bytes() : 0,
      .staging = saves.staging,
      .ram_disk = saves.ram_disk,
      .program = sdk::resident_memory()};
  plan.keep_within_address_space();
  return plan;
}

std::vector<size_t> needs_of_neighbours(World& world, size_t mine) {
  const std::vector<std::string> all = world.exchange("memory", std::to_string(mine));
  const int first = world.rank() - world.local_rank();
  std::vector<size_t> needs;
  for (int rank = std::max(0, first);
       rank < std::min(first + world.local_workers(), world.workers()); ++rank) {
    if (rank != world.rank()) {
      needs.push_back(std::stoull(all[rank]));
    }
  }
  return needs;
}

double training_flops_per_token(const ModelGraph& graph) {
  int64_t flops = 0;
  for (const Block* block : graph.blocks()) {
    flops += 3 * block->other_flops_per_token;
    for (const Site* site : block->sites) {
      const int64_t products = site->weight().trainable() ? 3 : 2;
      flops += site->kind() == SiteKind::linear
                   ? products * 2 * element_count(site->weight().shape())
                   : 0;
    }
  }
  return static_cast<double>(flops);
}

}  // namespace trainer
