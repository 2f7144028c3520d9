#include "loop/network.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <utility>

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <trainer/sdk/ops/ops.h>

#include "loop/block_runner.h"
#include "loop/parameter_memory.h"

namespace trainer {
namespace {

int64_t count_elements(const std::vector<Parameter*>& parameters) {
  int64_t count = 0;
  for (const Parameter* parameter : parameters) {
    count += element_count(parameter->shape());
  }
  return count;
}

}  // namespace

struct Network::Fields {
  Fields(int64_t sequence_length, Backend& its_backend, at::ScalarType its_dtype, Group& group)
      : graph(sequence_length), backend(&its_backend), dtype(its_dtype), workers(&group) {}

  ModelGraph graph;
  OpTable ops;
  Backend* backend;
  at::ScalarType dtype;
  Group* workers;
  std::deque<DeclaredSlots> slot_owners;

  Pass pass_over(const Batch& batch, Mode mode, MetricSums& sums) const {
    const auto add_metric = [&sums](std::string_view name, const at::Tensor& sum) {
      at::Tensor& total = sums[std::string(name)];
      const at::Tensor addend = sum.detach().to(at::kFloat);
      total = total.defined() ? total.add(addend) : addend;
    };
    return {.mode = mode, .dtype = dtype, .ops = &ops, .batch = &batch, .add_metric = add_metric};
  }

  template <class Visit>
  void for_each_slot(Visit visit) const {
    for (const DeclaredSlots& owner : slot_owners) {
      std::ranges::for_each(owner.slots(), visit);
    }
  }
};

Network::Network(int64_t sequence_length, Backend& backend, at::ScalarType dtype, Group& workers)
    : fields_(std::make_unique<Fields>(sequence_length, backend, dtype, workers)) {}

Network::~Network() = default;

ModelGraph& Network::graph() {
  return fields_->graph;
}

OpTable& Network::ops() {
  return fields_->ops;
}

StateSlots& Network::slots(StatePath root) {
  return fields_->slot_owners.emplace_back(std::move(root));
}

std::vector<Parameter*> Network::trainable_parameters() const {
  std::vector<Parameter*> trainable;
  std::ranges::copy_if(fields_->graph.parameters(), std::back_inserter(trainable),
                       &Parameter::trainable);
  return trainable;
}

int64_t Network::parameter_count() const {
  return count_elements(fields_->graph.parameters());
}

size_t Network::state_bytes() const {
  size_t bytes = parameter_count() * sizeof(float);
  fields_->for_each_slot([&](const DeclaredSlots::Slot& slot) {
    bytes += element_count(slot.shape) * c10::elementSize(slot.dtype);
  });
  return bytes;
}

size_t Network::gradient_bytes() const {
  return count_elements(trainable_parameters()) * sizeof(float);
}

size_t Network::activation_bytes_per_row() const {
  size_t kept = 0;
  size_t largest = 0;
  for (const Block* block : fields_->graph.blocks()) {
    kept += block->recompute ? block->input_bytes_per_token : block->activation_bytes_per_token;
    largest = std::max(largest, block->activation_bytes_per_token);
  }
  // The largest block counts again, for its recomputation or for the gradients within it.
  return (kept + largest) * fields_->graph.sequence_length();
}

void Network::allocate(bool with_gradients) {
  const c10::Device device = fields_->backend->device();
  allocate_parameters(fields_->graph, device, with_gradients, *fields_->workers);
  for (DeclaredSlots& owner : fields_->slot_owners) {
    owner.allocate(device);
  }
}

void Network::initialise(uint64_t seed) {
  for (Parameter* parameter : fields_->graph.parameters()) {
    initialise_parameter(*parameter, seed);
  }
  fields_->for_each_slot([](const DeclaredSlots::Slot& slot) { slot.tensor.zero_(); });
}

std::vector<StateArray> Network::state_arrays() const {
  std::vector<StateArray> arrays;
  const auto add = [&](StatePath path, const Shape& shape, Slice slice, const at::Tensor& tensor) {
    arrays.push_back({std::move(path), stored_dtype(tensor.scalar_type()), shape, std::move(slice),
                      tensor.mutable_data_ptr(), &fields_->backend->memory()});
  };
  for (const Parameter* parameter : fields_->graph.parameters()) {
    add({"model", parameter->name()}, parameter->shape(), parameter->slice(), parameter->master());
  }
  fields_->for_each_slot([&](const DeclaredSlots::Slot& slot) {
    add(slot.path, slot.shape,
        slot.parameter != nullptr ? slot.parameter->slice() : Slice::whole(slot.shape),
        slot.tensor);
  });
  return arrays;
}

void Network::mark_weights_written() {
  std::ranges::for_each(fields_->graph.parameters(), &Parameter::mark_written);
}

MetricSums Network::accumulate_gradients(const Batch& batch, const at::Tensor& loss_gradient) {
  MetricSums sums;
  Pass pass = fields_->pass_over(batch, Mode::train, sums);
  pass.loss_gradient = loss_gradient;
  sums["loss"] = run_forward_and_backward(fields_->graph, *fields_->backend, pass);
  return sums;
}

at::Tensor Network::squared_gradient_norms() {
  sdk::SquaredNorms op;
  for (Parameter* parameter : trainable_parameters()) {
    op.tensors.push_back(parameter->gradient());
  }
  return op.tensors.empty()
             ? at::zeros({0}, at::device(fields_->backend->device()).dtype(at::kDouble))
             : fields_->ops.run(op);
}

void Network::discard_gradients() {
  std::ranges::for_each(fields_->graph.parameters(), &Parameter::discard_gradient);
}

MetricSums Network::evaluate(const Batch& batch) {
  MetricSums sums;
  sums["loss"] = run_forward(fields_->graph, *fields_->backend,
                             fields_->pass_over(batch, Mode::evaluate, sums));
  return sums;
}

at::Tensor Network::predict(const at::Tensor& tokens) {
  const Batch batch{
      .tokens = tokens.contiguous(),
      .positions = at::arange(tokens.size(1), tokens.options()).repeat({tokens.size(0), 1})};
  MetricSums unused;
  return run_forward(fields_->graph, *fields_->backend,
                     fields_->pass_over(batch, Mode::predict, unused));
}

}  // namespace trainer
