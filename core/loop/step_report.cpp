#include "loop/step_report.h"

#include <cmath>
#include <map>
#include <numeric>

#include <trainer/api/tensor/device_queue.h>
#include <trainer/sdk/system/resources.h>

#include "plan/estimates.h"
#include "update/transforms.h"
#include "update/updater.h"

namespace trainer {

StepReport::StepReport(const Assembly& assembly)
    : assembly_(&assembly),
      flops_per_row_(training_flops_per_token(assembly.network().graph()) *
                     static_cast<double>(assembly.sequence_length())) {}

Event StepReport::step_event(const StepResult& result, int64_t earlier_updates,
                             const Times& times) const {
  Event event("step", result.step);
  event.with("loss", result.verdict.loss_sum / result.weight)
      .with("lr", result.verdict.learning_rate)
      .with("grad_norm", result.verdict.gradient_norm)
      .with("skipped", !result.verdict.applied)
      .with("first_row", result.first_row)
      .with("rows", result.rows)
      .with("tokens", result.tokens)
      .with("targets", result.targets)
      .with("seconds", times.seconds)
      .with("tokens_per_second", static_cast<double>(result.tokens) / times.seconds)
      .with("data_seconds", result.data_seconds)
      .with("stall_seconds", times.stall_seconds);
  if (flops_per_row_ > 0) {
    event.with("tflops_per_second",
               flops_per_row_ * static_cast<double>(result.rows) / times.seconds / 1e12);
  }
  if (assembly_->loss_scaling().is_on()) {
    event.with("loss_scale", result.verdict.loss_scale);
  }
  for (const auto& [group, rate] : assembly_->updater().rates_by_group(earlier_updates)) {
    event.with("lr." + group, rate);
  }
  for (const auto& [name, sum] : result.metrics) {
    event.with(name, sum / result.weight);
  }
  return event;
}

std::optional<Event> StepReport::norms_event(const StepResult& result) const {
  if (result.squared_weights.empty()) {
    return std::nullopt;
  }
  const ModelGraph& graph = assembly_->network().graph();
  std::map<const Parameter*, size_t> places;
  for (const Parameter* parameter : graph.parameters()) {
    if (parameter->trainable()) {
      places.emplace(parameter, places.size());
    }
  }
  const auto norm_of = [](const std::vector<double>& squares) {
    return std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
  };
  // The step unscales the gradients early only if there are transforms.
  const double scale = assembly_->transforms().members().empty() ? result.verdict.loss_scale : 1;
  Event event("norms", result.step);
  event.with("param_norm", norm_of(result.squared_weights))
      .with("grad_norm", result.verdict.gradient_norm);
  for (const Block* block : graph.blocks()) {
    std::vector<double> weights;
    std::vector<double> gradients;
    for (const Parameter* parameter : block->parameters) {
      // A tied weight counts where it comes first.
      if (const auto place = places.extract(parameter)) {
        weights.push_back(result.squared_weights[place.mapped()]);
        gradients.push_back(result.squared_gradients[place.mapped()]);
      }
    }
    if (!weights.empty()) {
      event.with("param_norm." + block->name, norm_of(weights))
          .with("grad_norm." + block->name, norm_of(gradients) / scale);
    }
  }
  return event;
}

std::optional<Event> StepReport::summary_event(int64_t step) const {
  const auto values = assembly_->transforms().summaries(assembly_->mesh().hosts());
  if (values.empty()) {
    return std::nullopt;
  }
  Event event("summary", step);
  for (const auto& [name, value] : values) {
    event.with(name, value);
  }
  return event;
}

Event StepReport::memory_event(int64_t step) const {
  Event event("memory", step);
  event.with("planned_bytes", assembly_->memory_plan().expected_peak())
      .with("peak_resident_bytes", sdk::peak_resident_memory());
  if (const auto* queue = assembly_->backend().as<DeviceQueue>()) {
    const DeviceQueue::MemoryUse use = queue->memory_use();
    event.with("reserved_bytes", use.reserved_bytes)
        .with("peak_reserved_bytes", use.peak_reserved_bytes)
        .with("total_bytes", use.total_bytes);
  }
  return event;
}

}  // namespace trainer
