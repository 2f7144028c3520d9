#include "network/network.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <set>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <trainer/sdk/ops/ops.h>

#include "mesh/agree.h"
#include "mesh/gathered_parameters.h"
#include "network/parameter_memory.h"
#include "network/stage_runner.h"

namespace trainer {
namespace {

std::vector<Parameter*> trainable_among(std::vector<Parameter*> parameters) {
  std::erase_if(parameters, std::not_fn(&Parameter::trainable));
  return parameters;
}

size_t bytes_of(const std::vector<Parameter*>& parameters, const Slice& (Parameter::*box)() const) {
  size_t bytes = 0;
  for (const Parameter* parameter : parameters) {
    bytes += element_count((parameter->*box)().extent) * c10::elementSize(parameter->stored_type());
  }
  return bytes;
}

}  // namespace

struct Network::Fields {
  Fields(int64_t sequence_length, Backend& its_backend, at::ScalarType its_dtype, Mesh& its_mesh)
      : graph(sequence_length, its_mesh.size(Axis::tensor)),
        backend(&its_backend),
        dtype(its_dtype),
        mesh(&its_mesh),
        tensor_workers(&its_mesh.along({Axis::tensor})) {}

  ModelGraph graph;
  OpTable ops;
  Backend* backend;
  at::ScalarType dtype;
  Mesh* mesh;
  Group* tensor_workers;
  std::unique_ptr<Layout> layout;
  std::unique_ptr<StageRunner> runner;
  std::optional<GatheredParameters> gathered;
  std::deque<DeclaredSlots> slot_owners;
  /// The unsplit slots that a lower rank has too.
  std::set<std::string> slots_held_before;
  std::function<void(const Shown&, const Batch&)> watcher;

  at::Tensor squared_norms(Tensors tensors) const {
    return tensors.empty() ? at::zeros({0}, at::device(backend->device()).dtype(at::kDouble))
                           : ops.run(sdk::SquaredNorms{std::move(tensors)});
  }

  Pass make_pass(const Batch& batch, Mode mode, MetricSums& sums) const {
    const bool counts = tensor_workers->rank() == 0;
    const auto add_metric = [&sums, counts](std::string_view name, const at::Tensor& sum) {
      if (counts) {
        at::Tensor& total = sums[std::string(name)];
        const at::Tensor addend = sum.detach().to(at::kFloat);
        total = total.defined() ? total.add(addend) : addend;
      }
    };
    Pass pass{.mode = mode,
              .dtype = dtype,
              .ops = &ops,
              .batch = &batch,
              .add_metric = add_metric,
              .tensor_workers = tensor_workers};
    if (watcher) {
      pass.show = [this, &batch](const Shown& shown) { watcher(shown, batch); };
    }
    return pass;
  }

  at::Tensor predict(const at::Tensor& tokens, KeyValueCache* cache, bool only_last) const {
    const int64_t first = cache != nullptr ? cache->tokens : 0;
    const at::Tensor positions = at::arange(first, first + tokens.size(1), tokens.options());
    const Batch batch{.tokens = tokens.contiguous(),
                      .positions = positions.repeat({tokens.size(0), 1})};
    MetricSums unused;
    Pass pass = make_pass(batch, Mode::predict, unused);
    pass.cache = cache;
    pass.wants_only_last_logits = only_last;
    at::Tensor logits = runner->infer(pass);
    runner->finish_inference();
    return logits;
  }

  template <class Visit>
  void for_each_slot(Visit visit) const {
    for (const DeclaredSlots& owner : slot_owners) {
      for (const DeclaredSlots::Slot& slot : owner.slots()) {
        if (slot.is_here()) {
          visit(slot);
        }
      }
    }
  }

  // Different stages may or may not declare the same slots.
  void find_slots_held_before() {
    std::set<std::string> mine;
    for_each_slot([&](const DeclaredSlots::Slot& slot) {
      if (slot.parameter == nullptr) {
        mine.insert(describe(slot.path));
      }
    });
    World& world = mesh->world();
    const auto all = exchange_names(world, "unsplit state", mine);
    for (int rank = 0; rank < world.rank(); ++rank) {
      slots_held_before.insert(all[rank].begin(), all[rank].end());
    }
  }
};

Network::Network(int64_t sequence_length, Backend& backend, at::ScalarType dtype, Mesh& mesh)
    : fields_(std::make_unique<Fields>(sequence_length, backend, dtype, mesh)) {}

Network::~Network() = default;

ModelGraph& Network::graph() {
  return fields_->graph;
}

OpTable& Network::ops() {
  return fields_->ops;
}

StateSlots& Network::slots(StatePath root, StatePath owner) {
  return fields_->slot_owners.emplace_back(std::move(root), std::move(owner));
}

void Network::hold_frozen_weights_once(at::ScalarType dtype) {
  std::map<const Parameter*, Parameter*> handles;
  for (Parameter* handle : graph().fused()) {
    for (const Parameter* member : handle->members()) {
      handles[member] = handle;
    }
  }
  for (const Block* block : graph().blocks()) {
    for (const Site* site : block->sites) {
      Parameter& handle = *handles.try_emplace(&site->weight(), &site->weight()).first->second;
      if (!handle.trainable()) {
        handle.hold_once(dtype);
      }
    }
  }
}

const Layout& Network::layout() const {
  if (!fields_->layout) {
    fields_->layout = std::make_unique<Layout>(fields_->graph, *fields_->mesh);
    fields_->runner = std::make_unique<StageRunner>(fields_->graph, *fields_->layout,
                                                    *fields_->mesh, *fields_->backend);
  }
  return *fields_->layout;
}

std::vector<Parameter*> Network::parameters_to_update(bool takes_shards) {
  const std::vector<Parameter*> placed = trainable_parameters();
  return takes_shards
             ? placed
             : fields_->gathered.emplace(trainable_among(fields_->graph.parameters())).parameters();
}

int64_t Network::parameter_count(bool only_trainable) const {
  int64_t count = 0;
  for (const Parameter* parameter : fields_->graph.parameters()) {
    count += !only_trainable || parameter->trainable() ? element_count(parameter->shape()) : 0;
  }
  return count;
}

std::vector<Parameter*> Network::trainable_parameters() const {
  return trainable_among(layout().parameters());
}

size_t Network::state_bytes() const {
  size_t bytes = weight_bytes();
  fields_->for_each_slot([&](const DeclaredSlots::Slot& slot) {
    bytes += element_count(slot.slice().extent) * c10::elementSize(slot.dtype);
  });
  return bytes;
}

size_t Network::weight_bytes() const {
  return bytes_of(layout().parameters(), &Parameter::slice);
}

size_t Network::frozen_bytes() const {
  return weight_bytes() - bytes_of(trainable_parameters(), &Parameter::slice);
}

size_t Network::working_bytes(bool with_gradients) const {
  size_t largest_block = 0;
  for (const Block* block : layout().blocks()) {
    largest_block = std::max(largest_block, bytes_of(block->parameters, &Parameter::part));
  }
  // Count the running block and the one being gathered, and their gradients being reduced.
  const size_t gathered =
      fields_->mesh->size(Axis::fsdp) > 1 ? (with_gradients ? 4 : 2) * largest_block : 0;
  return gathered + RoundedWeights::bytes(layout(), fields_->mesh->size(Axis::fsdp) == 1) +
         (fields_->gathered ? fields_->gathered->bytes() : 0);
}

void Network::allocate(bool with_gradients) {
  layout();
  fields_->runner->allocate(fields_->dtype, with_gradients);
  for (DeclaredSlots& owner : fields_->slot_owners) {
    owner.allocate(fields_->backend->device());
  }
  fields_->find_slots_held_before();
}

void Network::initialise(uint64_t seed, const std::set<StatePath>& except) {
  for (Parameter* parameter : layout().parameters()) {
    if (!except.contains({"model", parameter->name()})) {
      initialise_parameter(*parameter, seed);
    }
  }
  fields_->for_each_slot([&](const DeclaredSlots::Slot& slot) {
    if (!except.contains(slot.path)) {
      slot.tensor.zero_();
    }
  });
}

std::vector<StateArray> Network::state_arrays() const {
  std::vector<StateArray> arrays;
  const auto add = [&](StatePath path, const Shape& shape, Slice slice, const at::Tensor& tensor,
                       const Parameter* like) {
    const bool is_duplicate = like != nullptr ? !layout().of(*like).is_representative
                                              : fields_->slots_held_before.contains(describe(path));
    arrays.push_back({std::move(path), stored_dtype(tensor.scalar_type()), shape, std::move(slice),
                      tensor.mutable_data_ptr(), &fields_->backend->memory(), is_duplicate});
  };
  for (const Parameter* parameter : layout().parameters()) {
    add({"model", parameter->name()}, parameter->shape(), parameter->slice(), parameter->master(),
        parameter);
    arrays.back().is_constant = !parameter->trainable();
  }
  fields_->for_each_slot([&](const DeclaredSlots::Slot& slot) {
    add(slot.path, slot.shape, slot.slice(), slot.tensor, slot.parameter);
  });
  return arrays;
}

void Network::mark_weights_written() {
  std::ranges::for_each(fields_->graph.parameters(), &Parameter::mark_written);
}

void Network::mark_updated() {
  std::ranges::for_each(trainable_parameters(), &Parameter::mark_written);
}

Tensors Network::slots_like(const Parameter& parameter, std::string_view root) const {
  Tensors found;
  for (const DeclaredSlots& owner : fields_->slot_owners) {
    for (const DeclaredSlots::Slot* slot : owner.slots_like(parameter)) {
      if (slot->path.front() == root) {
        found.push_back(slot->tensor);
      }
    }
  }
  return found;
}

bool Network::gathers_parameters() const {
  return fields_->gathered.has_value();
}

MetricSums Network::compute_gradients(std::span<const Batch> batches,
                                      const at::Tensor& loss_gradient) {
  MetricSums sums;
  std::vector<Pass> passes;
  for (const Batch& batch : batches) {
    passes.push_back(fields_->make_pass(batch, Mode::train, sums));
    passes.back().loss_gradient = loss_gradient;
  }
  fields_->runner->train(passes);
  return sums;
}

at::Tensor Network::squared_gradient_norms() {
  Tensors gradients;
  std::ranges::transform(trainable_parameters(), std::back_inserter(gradients),
                         &Parameter::gradient);
  return fields_->squared_norms(std::move(gradients));
}

at::Tensor Network::squared_weight_norms() {
  Tensors weights;
  std::ranges::transform(trainable_parameters(), std::back_inserter(weights), &Parameter::master);
  return fields_->squared_norms(std::move(weights));
}

void Network::watch(std::function<void(const Shown&, const Batch&)> watcher) {
  fields_->watcher = std::move(watcher);
}

void Network::update(const std::function<void()>& change) {
  fields_->gathered ? fields_->gathered->around(change) : change();
  mark_updated();
}

MetricSums Network::evaluate(const Batch& batch) {
  MetricSums sums;
  const Pass pass = fields_->make_pass(batch, Mode::evaluate, sums);
  if (const at::Tensor loss = fields_->runner->infer(pass); loss.defined()) {
    pass.add_metric("loss", loss);
  }
  return sums;
}

void Network::finish_evaluation() {
  fields_->runner->finish_inference();
}

at::Tensor Network::predict(const at::Tensor& tokens) {
  return fields_->predict(tokens, nullptr, /*only_last=*/false);
}

at::Tensor Network::predict_next(const at::Tensor& tokens, KeyValueCache* cache) {
  if (cache != nullptr) {
    cache->next_entry = 0;
  }
  const at::Tensor logits = fields_->predict(tokens, cache, /*only_last=*/true);
  if (cache != nullptr) {
    cache->tokens += tokens.size(1);
  }
  return logits.defined() ? logits.select(1, -1) : logits;
}

}  // namespace trainer
