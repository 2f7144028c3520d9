#include "plan/estimates.h"

#include <algorithm>
#include <optional>
#include <set>

#include <trainer/sdk/system/resources.h>

#include "config/recovery.h"
#include "plan/local_batch.h"

namespace trainer {
namespace {

int64_t sequence_length_of(const DeclaredWorker& worker) {
  return worker.configuration->core("data").integer("sequence_length");
}

/// This worker's share of the sequences that stay together.
int64_t tokens_per_record(const DeclaredWorker& worker) {
  return worker.objective.together * sequence_length_of(worker) / worker.mesh->size(Axis::context);
}

/// The residual stream that a block takes is fp32 in any case.
size_t kept_per_token(const Block& block, at::ScalarType dtype) {
  const size_t stream = std::min(block.input_bytes_per_token, block.activation_bytes_per_token);
  return stream +
         ((block.activation_bytes_per_token - stream) / sizeof(float) * c10::elementSize(dtype));
}

size_t transient_bytes_per_sequence(const DeclaredWorker& worker) {
  size_t largest = 0;
  for (const Block* block : worker.network->layout().blocks()) {
    const size_t chunked = block->recompute ? block->chunked_bytes_per_token : 0;
    largest = std::max(largest, kept_per_token(*block, worker.dtype) -
                                    (chunked / sizeof(float) * c10::elementSize(worker.dtype)));
  }
  return largest * tokens_per_record(worker);
}

size_t cache_bytes(const DeclaredWorker& worker) {
  size_t per_token = 0;
  for (const Block* block : worker.network->layout().blocks()) {
    per_token += block->cache_bytes_per_token / sizeof(float) * c10::elementSize(worker.dtype);
  }
  // Sequences that join the others are copied.
  return 2 * per_token * sequence_length_of(worker) * worker.objective.sampling_batch_size;
}

/// Both models' logits and the gradient. In plain ATen each has several copies in fp32.
size_t divergence_bytes(const DeclaredWorker& worker, const Workload& workload) {
  const int64_t vocabulary = workload.vocabulary * worker.mesh->size(Axis::tensor);
  const size_t per_logit =
      worker.backend->memory().is_host() ? 2 * c10::elementSize(worker.dtype) : 7 * sizeof(float);
  return worker.objective.teacher_option.empty()
             ? 0
             : std::min(workload.tokens, tokens_per_divergence(vocabulary)) * vocabulary *
                   per_logit;
}

Workload workload_of(const DeclaredWorker& worker, int64_t sequences) {
  const Mesh& mesh = *worker.mesh;
  Workload workload{
      .dtype = worker.dtype,
      .tokens = sequences * tokens_per_record(worker),
      .vocabulary = 1,
      .generates = worker.purpose == Purpose::generation || worker.objective.new_tokens > 0};
  const bool is_gathered = mesh.size(Axis::fsdp) > 1;
  const int copies = static_cast<int>(worker.matmul.quantizes()) +
                     static_cast<int>(worker.matmul.quantizes_forward());
  int64_t passing = 0;
  std::set<const Parameter*> seen;
  for (const Block* block : worker.network->layout().blocks()) {
    int64_t of_block = 0;
    int64_t quantized = 0;
    for (const Site* site : block->sites) {
      const Parameter& weight = site->weight();
      if (site->kind() == SiteKind::embedding || !seen.insert(&weight).second) {
        continue;
      }
      const int64_t elements =
          weight.stored_type() == worker.dtype ? 0 : element_count(weight.part().extent);
      (weight.is_held_once() || is_gathered ? of_block : workload.multiplied_weights) += elements;
      quantized += copies * element_count(weight.part().extent);
      if (weight.role() == Role::head || weight.role() == Role::embedding) {
        workload.vocabulary = weight.part().extent[0];
      }
    }
    passing = std::max(passing, of_block);
    workload.quantized_weights = is_gathered ? std::max(workload.quantized_weights, quantized)
                                             : workload.quantized_weights + quantized;
  }
  workload.multiplied_weights += passing;
  return workload;
}

SaveSizes save_sizes(const DeclaredWorker& worker) {
  const Mesh& mesh = *worker.mesh;
  const size_t state = worker.network->state_bytes();
  const int copies = mesh.size(Axis::data) * mesh.size(Axis::context);
  const int in_one_copy =
      mesh.shape().in_step() * mesh.size(Axis::tensor) * mesh.size(Axis::pipeline);
  return {.own = state / copies,
          .constant = worker.network->frozen_bytes() / copies,
          .of_its_host = state / std::max(1, worker.local_workers / in_one_copy),
          .is_on_device = !worker.backend->memory().is_host(),
          .offloaded =
              worker.network->offloaded_bytes_of(worker.network->layout().parameters()) / copies};
}

/// An update has one block's offloaded state on the device at a time.
size_t most_lent_bytes(const Network& network) {
  size_t most = 0;
  for (const Block* block : network.layout().blocks()) {
    most = std::max(most, network.offloaded_bytes_of(block->parameters));
  }
  return most;
}

/// Returns the address space left, less what the threads that are yet to start will reserve.
std::optional<size_t> address_space_for(const DeclaredWorker& worker) {
  constexpr size_t stack = size_t{8} << 20U;
  // A few threads read and save, and each group of workers has several.
  const size_t threads = worker.configuration->core("run").integer("threads") +
                         (worker.mesh->world().seats() > 1 ? 20 : 4);
  // The allocators map memory in large pieces, and the kernels' libraries load on first use.
  constexpr size_t slack = size_t{96} << 20U;
  const std::optional<size_t> left = sdk::address_space_left();
  const size_t reserved = slack + (threads * stack);
  return left ? std::optional(*left - std::min(*left, reserved)) : std::nullopt;
}

}  // namespace

size_t activation_bytes_per_sequence(const DeclaredWorker& worker) {
  size_t kept = 0;
  for (const Block* block : worker.network->layout().blocks()) {
    kept += block->recompute ? block->input_bytes_per_token : kept_per_token(*block, worker.dtype);
  }
  const Mesh& mesh = *worker.mesh;
  const size_t in_flight = mesh.size(Axis::pipeline) - mesh.index(Axis::pipeline);
  // The largest block counts again, for its recomputation or for the gradients within it.
  return (in_flight * kept * tokens_per_record(worker)) + transient_bytes_per_sequence(worker);
}

MemoryPlan plan_memory(const DeclaredWorker& worker) {
  const bool trains = worker.purpose == Purpose::training;
  const Network& network = *worker.network;
  const Backend& backend = *worker.backend;
  const Options& data = worker.configuration->core("data");
  const int64_t share =
      std::max<int64_t>(1, data.integer("batch_size") / worker.mesh->data_parallel_size());
  const Value& micro_batch = data.value("micro_batch_size");
  const int64_t most_sequences =
      micro_batch.holds<int64_t>() ? std::min(share, micro_batch.integer()) : share;
  const int64_t step_tokens = share * sequence_length_of(worker);
  const Checkpointer* checkpointer = worker.checkpointer;
  const SaveMemory saves =
      checkpointer != nullptr ? checkpointer->memory_for(save_sizes(worker)) : SaveMemory();
  const size_t device_available =
      backend.available_bytes() / (backend.device().is_cpu() ? worker.local_workers : 1);
  const bool is_on_host = worker.backend->memory().is_host();
  const size_t offloaded = network.offloaded_bytes_of(network.layout().parameters());
  const size_t offloaded_masters = 2 * (network.weight_bytes() - network.weight_bytes_on_device());
  const Workload workload = workload_of(worker, most_sequences);
  MemoryPlan plan{
      .is_on_host = is_on_host,
      .trains = trains,
      .device_available = device_available,
      .host_available =
          is_on_host ? device_available : sdk::available_memory() / worker.local_workers,
      .address_space = address_space_for(worker),
      .weights = network.weight_bytes_on_device(),
      .other_models = worker.other_models_bytes,
      .gradients = trains ? network.gradient_bytes() : 0,
      .optimizer = network.state_bytes() - network.weight_bytes() + offloaded_masters - offloaded,
      .working = network.working_bytes(trains) + (offloaded > 0 ? most_lent_bytes(network) : 0) +
                 backend.working_bytes(workload) + divergence_bytes(worker, workload),
      .batches =
          trains ? (steps_read_ahead(step_tokens) + 1) * step_tokens * batch_bytes_per_token : 0,
      .per_sequence = activation_bytes_per_sequence(worker),
      .per_eval_sequence = transient_bytes_per_sequence(worker),
      .cache = cache_bytes(worker),
      .offloaded = offloaded,
      .snapshots = trains ? snapshots_kept(*worker.configuration) * network.state_bytes() : 0,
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

FlopCounts training_flops(const ModelGraph& graph) {
  FlopCounts flops;
  for (const Block* block : graph.blocks()) {
    // The block's figure is for a whole sequence, whose queries see half of it on average.
    flops.per_key += 3.0 * 2 * block->other_flops_per_token / graph.sequence_length();
    for (const Site* site : block->sites) {
      const Parameter& weight = site->weight();
      const bool is_head = weight.role() == Role::head || weight.role() == Role::embedding;
      const double share = site->kind() == SiteKind::experts ? block->active_share : 1;
      const double matmuls = (weight.trainable() ? 3 : 2) * share;
      (is_head ? flops.per_target : flops.per_token) +=
          site->kind() != SiteKind::embedding ? matmuls * 2 * element_count(weight.shape()) : 0;
    }
  }
  return flops;
}

}  // namespace trainer
