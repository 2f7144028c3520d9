#include "loop/stepper.h"

#include <algorithm>

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include <trainer/api/tensor/optimizer.h>
#include <trainer/api/tensor/transform.h>

#include "loop/network.h"
#include "loop/prefetcher.h"
#include "loop/rows.h"

namespace trainer {
namespace {

struct StepInput {
  Rows rows;
  at::Tensor loss_gradient;
};

Prefetcher<StepInput> prefetch(const Assembly& assembly, const Dataset& training,
                               const Progress& progress) {
  const Options& data = assembly.configuration().core("data");
  const int64_t batch = data.integer("batch_size");
  const RowReader reader(training, assembly, data.integer("micro_batch_size"));
  const at::TensorOptions on_device = at::dtype(at::kFloat).device(assembly.backend().device());
  const auto make = [=](int64_t index) {
    Rows rows = reader.read(progress.next_row + (index * batch), batch, progress.step + 1 + index);
    const double loss_gradient = rows.weight > 0 ? 1 / rows.weight : 0;
    return StepInput{std::move(rows), at::scalar_tensor(loss_gradient, on_device)};
  };
  const int64_t steps = assembly.configuration().core("run").integer("steps") - progress.step;
  return {make, steps, static_cast<size_t>(steps_read_ahead(batch * assembly.sequence_length()))};
}

Update blank_update(const Assembly& assembly) {
  const at::TensorOptions on_device(assembly.backend().device());
  return {.ops = &assembly.network().ops(),
          .learning_rate = at::empty({}, on_device.dtype(at::kFloat)),
          .gradient_multiplier = at::empty({}, on_device.dtype(at::kFloat)),
          .count = at::empty({}, on_device.dtype(at::kLong))};
}

}  // namespace

struct Stepper::Fields {
  Assembly* assembly;
  uint64_t seed;
  double clip_norm;
  Update update;
  Prefetcher<StepInput> inputs;
};

Stepper::Stepper(Assembly& assembly, const Dataset& training, const Progress& progress)
    : fields_(new Fields{.assembly = &assembly,
                         .seed = assembly.seed(),
                         .clip_norm = assembly.configuration().core("optimizer").real("clip_norm"),
                         .update = blank_update(assembly),
                         .inputs = prefetch(assembly, training, progress)}) {}

Stepper::~Stepper() = default;

StepSums Stepper::accumulate_gradients() {
  const auto [rows, loss_gradient] = fields_->inputs.next();
  MetricSums total;
  for (const Batch& batch : rows.micro_batches) {
    for (auto& [name, sum] :
         fields_->assembly->network().accumulate_gradients(batch, loss_gradient)) {
      at::Tensor& so_far = total[name];
      so_far = so_far.defined() ? so_far.add(sum) : std::move(sum);
    }
  }
  StepSums sums{.first_row = rows.first,
                .rows = rows.count,
                .tokens = rows.tokens,
                .targets = rows.targets,
                .weight = rows.weight};
  for (const auto& [name, sum] : total) {
    sums.metrics[name] = sum.item<double>();
  }
  return sums;
}

void Stepper::transform_gradients(int64_t step) {
  for (const auto& transform : fields_->assembly->transforms()) {
    transform->transform_gradients({.step = step, .seed = fields_->seed});
  }
}

double Stepper::squared_gradient_norm() {
  return fields_->assembly->network().squared_gradient_norm().item<double>();
}

double Stepper::learning_rate(int64_t applied) const {
  const Assembly& assembly = *fields_->assembly;
  return assembly.scheduler().value(applied, assembly.optimizer().base_learning_rate());
}

void Stepper::update(const Progress& progress, double rate, double norm) {
  const Assembly& assembly = *fields_->assembly;
  const double limit = fields_->clip_norm;
  fields_->update.gradient_multiplier.fill_(limit > 0 ? std::min(1.0, limit / (norm + 1e-6)) : 1.0);
  // Unlike fill_, a cast lets a rate beyond fp32's range become infinite.
  fields_->update.learning_rate.fill_(static_cast<float>(rate));
  fields_->update.count.fill_(progress.updates);
  assembly.optimizer().update(fields_->update);
  assembly.network().mark_weights_written();
  for (const auto& transform : assembly.transforms()) {
    transform->transform_weights({.step = progress.step, .seed = fields_->seed});
  }
}

void Stepper::discard_gradients() {
  fields_->assembly->network().discard_gradients();
}

std::string Stepper::non_finite_gradient() const {
  for (Parameter* parameter : fields_->assembly->network().trainable_parameters()) {
    if (!parameter->gradient().isfinite().all().item<bool>()) {
      return parameter->name();
    }
  }
  return "";
}

}  // namespace trainer
