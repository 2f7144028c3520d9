#include "network/network.h"

#include <algorithm>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <trainer/sdk/ops/ops.h>

#include "mesh/agree.h"

namespace trainer {
namespace {

std::vector<Parameter*> trainable_among(std::vector<Parameter*> parameters) {
  std::erase_if(parameters, std::not_fn(&Parameter::trainable));
  return parameters;
}

size_t bytes_of(const std::vector<Parameter*>& parameters, const Slice& (Parameter::*box)() const) {
  size_t bytes = 0;
  for (const Parameter* parameter : parameters) {
    bytes += element_count(packed((parameter->*box)().extent, parameter->packing())) *
             c10::elementSize(parameter->stored_type());
  }
  return bytes;
}

size_t bytes_of(const DeclaredSlots::Slot& slot) {
  return element_count(slot.slice().extent) * c10::elementSize(slot.dtype);
}

std::vector<Parameter*> with_masters_on_host(std::vector<Parameter*> parameters) {
  std::erase_if(parameters, [](const Parameter* one) { return !Offload::takes_master_of(*one); });
  return parameters;
}

}  // namespace

std::map<std::string, double> means_of(const std::map<std::string, double>& sums, double weight) {
  std::map<std::string, double> means;
  for (const auto& [name, sum] : sums) {
    const auto count = sums.find(count_of_metric(name));
    if (!name.ends_with(count_of_metric("")) && (count == sums.end() || count->second != 0)) {
      means[name] = sum / (count != sums.end() ? count->second : weight);
    }
  }
  return means;
}

Network::Network(int64_t sequence_length, Backend& backend, at::ScalarType dtype, Mesh& mesh)
    : graph_(sequence_length, mesh.size(Axis::tensor), mesh.size(Axis::expert)),
      backend_(&backend),
      dtype_(dtype),
      mesh_(&mesh),
      tensor_workers_(&mesh.along({Axis::tensor})),
      expert_workers_(&mesh.along({Axis::expert})) {}

at::Tensor Network::squared_norms(Tensors tensors) const {
  return tensors.empty() ? at::zeros({0}, at::device(backend_->device()).dtype(at::kDouble))
                         : ops_.run(sdk::SquaredNorms{std::move(tensors)});
}

Pass Network::make_pass(const Batch& batch, Mode mode, MetricSums& sums) const {
  const bool counts = tensor_workers_->rank() == 0;
  const auto add_metric = [&sums, counts](std::string_view name, const at::Tensor& sum) {
    if (counts) {
      at::Tensor& total = sums[std::string(name)];
      const at::Tensor addend = sum.detach().to(at::kFloat);
      total = total.defined() ? total.add(addend) : addend;
    }
  };
  Pass pass{.mode = mode,
            .dtype = dtype_,
            .ops = &ops_,
            .batch = &batch,
            .add_metric = add_metric,
            .tensor_workers = tensor_workers_,
            .expert_workers = expert_workers_};
  if (watcher_) {
    pass.show = [this, &batch](const Shown& shown) { watcher_(shown, batch); };
  }
  return pass;
}

at::Tensor Network::logits_of(const at::Tensor& tokens, KeyValueCache* cache,
                              bool only_last) const {
  const int64_t first = cache != nullptr ? cache->tokens : 0;
  const at::Tensor positions = at::arange(first, first + tokens.size(1), tokens.options());
  const bool is_uneven = cache != nullptr && cache->lengths.defined();
  const Batch batch{.tokens = tokens.contiguous(),
                    .positions = is_uneven ? cache->lengths.unsqueeze(1).add(positions).sub_(first)
                                           : positions.repeat({tokens.size(0), 1})};
  MetricSums unused;
  Pass pass = make_pass(batch, Mode::predict, unused);
  pass.cache = cache;
  pass.wants_only_last_logits = only_last;
  at::Tensor logits = runner_->infer(pass);
  runner_->finish_inference();
  return logits;
}

template <class Visit>
void Network::for_each_slot(Visit visit) const {
  for (const DeclaredSlots& owner : slot_owners_) {
    for (const DeclaredSlots::Slot& slot : owner.slots()) {
      if (slot.is_here()) {
        visit(slot);
      }
    }
  }
}

// Different stages may or may not declare the same slots.
void Network::find_slots_held_before() {
  std::set<std::string> mine;
  for_each_slot([&](const DeclaredSlots::Slot& slot) {
    if (slot.parameter == nullptr) {
      mine.insert(describe(slot.path));
    }
  });
  World& world = mesh_->world();
  const auto all = exchange_names(world, "unsplit state", mine);
  for (int rank = 0; rank < world.rank(); ++rank) {
    slots_held_before_.insert(all[rank].begin(), all[rank].end());
  }
}

StateSlots& Network::slots(StatePath root, StatePath owner) {
  return slot_owners_.emplace_back(std::move(root), std::move(owner));
}

bool Network::is_offloaded(const DeclaredSlots::Slot& slot) const {
  return offloads_ && slot.parameter != nullptr && slot.path.front() == "optimizer";
}

const at::Tensor& Network::stored_master(const Parameter& parameter) const {
  const at::Tensor* on_host = offload_ ? offload_->master_of(parameter) : nullptr;
  return on_host != nullptr ? *on_host : parameter.master();
}

StatePath Network::path_of(const Parameter& parameter) {
  const int64_t columns = parameter.shape().empty() ? 0 : parameter.shape().back();
  return {"model", PackedName{parameter.name(), parameter.packing(), columns}.key()};
}

const Layout& Network::layout() const {
  if (!layout_) {
    layout_ = std::make_unique<Layout>(graph_, *mesh_);
    for (const Parameter* parameter : graph_.parameters()) {
      if (parameter->packing() != Packing::none) {
        require_whole_blocks(*parameter, mesh_->size(Axis::tensor), "precision.frozen_dtype");
      }
    }
    runner_ = std::make_unique<StageRunner>(graph_, *layout_, *mesh_, *backend_);
  }
  return *layout_;
}

std::vector<Parameter*> Network::parameters_to_update(bool takes_shards) {
  const std::vector<Parameter*> placed = trainable_parameters();
  return takes_shards ? placed
                      : gathered_.emplace(trainable_among(graph_.parameters())).parameters();
}

int64_t Network::parameter_count(bool only_trainable) const {
  int64_t count = 0;
  for (const Parameter* parameter : graph_.parameters()) {
    count += !only_trainable || parameter->trainable() ? element_count(parameter->shape()) : 0;
  }
  return count;
}

std::vector<Parameter*> Network::trainable_parameters() const {
  return trainable_among(layout().parameters());
}

size_t Network::state_bytes() const {
  size_t bytes = weight_bytes();
  for_each_slot([&](const DeclaredSlots::Slot& slot) { bytes += bytes_of(slot); });
  return bytes;
}

// A master on the host has twice the bytes of its copy.
size_t Network::weight_bytes() const {
  return weight_bytes_on_device() +
         bytes_of(with_masters_on_host(layout().parameters()), &Parameter::slice);
}

size_t Network::weight_bytes_on_device() const {
  return bytes_of(layout().parameters(), &Parameter::slice);
}

size_t Network::frozen_bytes() const {
  return weight_bytes_on_device() - bytes_of(trainable_parameters(), &Parameter::slice);
}

size_t Network::gradient_bytes() const {
  size_t bytes = 0;
  for (const Parameter* parameter : trainable_parameters()) {
    bytes +=
        element_count(parameter->slice().extent) * c10::elementSize(parameter->gradient_type());
  }
  return bytes;
}

size_t Network::offloaded_bytes_of(const std::vector<Parameter*>& parameters) const {
  const std::set<const Parameter*> wanted(parameters.begin(), parameters.end());
  size_t bytes = 2 * bytes_of(with_masters_on_host(parameters), &Parameter::slice);
  for_each_slot([&](const DeclaredSlots::Slot& slot) {
    bytes += is_offloaded(slot) && wanted.contains(slot.parameter) ? bytes_of(slot) : 0;
  });
  return bytes;
}

void Network::check_packed_slots() const {
  for (const DeclaredSlots& owner : slot_owners_) {
    for (const DeclaredSlots::Slot& slot : owner.slots()) {
      if (slot.packing != Packing::none) {
        require_whole_blocks(*slot.parameter, mesh_->size(Axis::tensor),
                             "an optimizer's 8-bit state");
      }
    }
  }
}

bool Network::has_packed_slots() const {
  bool found = false;
  for_each_slot([&](const DeclaredSlots::Slot& slot) { found |= slot.packing != Packing::none; });
  return found;
}

size_t Network::working_bytes(bool with_gradients) const {
  size_t largest_block = 0;
  for (const Block* block : layout().blocks()) {
    largest_block = std::max(largest_block, bytes_of(block->parameters, &Parameter::part));
  }
  // Count the running block and the one being gathered, and their gradients being reduced.
  const size_t gathered =
      mesh_->size(Axis::fsdp) > 1 ? (with_gradients ? 4 : 2) * largest_block : 0;
  return gathered + RoundedWeights::bytes(layout(), mesh_->size(Axis::fsdp) == 1) +
         (gathered_ ? gathered_->bytes() : 0);
}

void Network::allocate(bool with_gradients) {
  layout();
  runner_->allocate(dtype_, with_gradients);
  if (offloads_) {
    std::vector<DeclaredSlots::Slot*> slots;
    for (DeclaredSlots& owner : slot_owners_) {
      for (DeclaredSlots::Slot& slot : owner.slots()) {
        if (slot.is_here() && is_offloaded(slot)) {
          slots.push_back(&slot);
        }
      }
    }
    offload_.emplace(*backend_, layout().parameters(), slots);
  }
  for (DeclaredSlots& owner : slot_owners_) {
    owner.allocate(backend_->device());
  }
  find_slots_held_before();
}

void Network::initialise(uint64_t seed, const std::set<StatePath>& except) {
  for (Parameter* parameter : layout().parameters()) {
    if (!except.contains(path_of(*parameter))) {
      initialise_parameter(*parameter, stored_master(*parameter), seed);
    }
  }
  for_each_slot([&](const DeclaredSlots::Slot& slot) {
    if (!except.contains(slot.path)) {
      slot.tensor.zero_();
    }
  });
}

std::vector<StateArray> Network::state_arrays() const {
  std::vector<StateArray> arrays;
  const auto add = [&](StatePath path, const Shape& shape, Slice slice, const at::Tensor& tensor,
                       const Parameter* like, bool is_on_host) {
    const bool is_duplicate = like != nullptr ? !layout().of(*like).is_representative
                                              : slots_held_before_.contains(describe(path));
    arrays.push_back({std::move(path), stored_dtype(tensor.scalar_type()), shape, std::move(slice),
                      tensor.mutable_data_ptr(), is_on_host ? &host_memory() : &backend_->memory(),
                      is_duplicate});
  };
  for (const Parameter* parameter : layout().parameters()) {
    const Packing packing = parameter->packing();
    add(path_of(*parameter), packed(parameter->shape(), packing),
        packed(parameter->slice(), packing), stored_master(*parameter), parameter,
        Offload::takes_master_of(*parameter));
    arrays.back().is_constant = !parameter->trainable();
  }
  for_each_slot([&](const DeclaredSlots::Slot& slot) {
    add(slot.path, slot.shape, slot.slice(), slot.tensor, slot.parameter, is_offloaded(slot));
  });
  return arrays;
}

void Network::mark_weights_written() {
  if (offload_) {
    offload_->copy_masters_to_device();
  }
  std::ranges::for_each(graph_.parameters(), &Parameter::mark_written);
}

void Network::mark_updated() {
  std::ranges::for_each(trainable_parameters(), &Parameter::mark_written);
}

Tensors Network::slots_like(const Parameter& parameter, std::string_view root) const {
  Tensors found;
  for (const DeclaredSlots& owner : slot_owners_) {
    for (const DeclaredSlots::Slot* slot : owner.slots_like(parameter)) {
      if (slot->path.front() == root) {
        found.push_back(slot->tensor);
      }
    }
  }
  return found;
}

MetricSums Network::compute_gradients(std::span<const Batch> batches,
                                      const at::Tensor& loss_gradient,
                                      const MatmulPrecision& matmul) {
  MetricSums sums;
  std::vector<Pass> passes;
  for (const Batch& batch : batches) {
    passes.push_back(make_pass(batch, Mode::train, sums));
    passes.back().loss_gradient = loss_gradient;
    passes.back().matmul = matmul;
  }
  runner_->train(passes);
  return sums;
}

at::Tensor Network::squared_gradient_norms() {
  Tensors gradients;
  std::ranges::transform(trainable_parameters(), std::back_inserter(gradients),
                         &Parameter::gradient);
  return squared_norms(std::move(gradients));
}

at::Tensor Network::squared_weight_norms() {
  Tensors weights;
  std::ranges::transform(trainable_parameters(), std::back_inserter(weights), &Parameter::master);
  return squared_norms(std::move(weights));
}

void Network::update(const std::function<void()>& change) {
  gathered_ ? gathered_->around(change) : change();
  mark_updated();
}

MetricSums Network::evaluate(const Batch& batch) {
  MetricSums sums;
  const Pass pass = make_pass(batch, Mode::evaluate, sums);
  if (const at::Tensor loss = runner_->infer(pass); loss.defined()) {
    pass.add_metric("loss", loss);
  }
  return sums;
}

void Network::finish_evaluation() {
  runner_->finish_inference();
}

at::Tensor Network::predict(const at::Tensor& tokens) {
  return logits_of(tokens, nullptr, /*only_last=*/false);
}

at::Tensor Network::predict_next(const at::Tensor& tokens, KeyValueCache* cache) {
  if (cache != nullptr) {
    cache->next_entry = 0;
  }
  const at::Tensor logits = logits_of(tokens, cache, /*only_last=*/true);
  if (cache != nullptr) {
    cache->tokens += tokens.size(1);
  }
  return logits.defined() ? logits.select(1, -1) : logits;
}

}  // namespace trainer
