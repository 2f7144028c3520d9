#include "loop/step_report.h"

#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/trace.h>
#include <trainer/sdk/system/resources.h>

#include "plan/run_length.h"
#include "update/transforms.h"
#include "update/updater.h"

namespace trainer {

StepReport::StepReport(const Job& job)
    : job_(&job),
      assembly_(job.assembly),
      events_(&job.journal->events()),
      first_step_(job.record->progress.step) {}

void StepReport::stall(std::string_view what, const std::function<void()>& wait) {
  const TraceSpan span(what);
  const Stopwatch stalled;
  wait();
  stall_seconds_ += stalled.seconds();
}

void StepReport::log_step(const StepResult& result, bool is_agreed) {
  const TraceSpan span("log");
  job_->journal->note_result(step_event(result), is_agreed);
  job_->worker->note_step(result.step);
  if (is_agreed && !result.squared_weights.empty()) {
    events_->emit(norms_event(result));
  }
  // By the second step the allocator has all that training needs.
  const bool is_second = result.step == first_step_ + 2;
  const bool is_last = result.step == assembly_->length().last_step();
  if (is_second && !is_last) {
    events_->emit(memory_event(result.step));
  }
  if ((is_second || is_last) && assembly_->world().workers() > 1) {
    events_->emit(Event("traffic", result.step).with("sent_bytes", result.sent_bytes));
  }
}

void StepReport::log_stop() const {
  if (!job_->stop->arrived() && job_->worker->final_failure().empty()) {
    log::info("stopping, since another worker has had a signal or reached its time limit");
  }
}

void StepReport::log_end() const {
  if (const int64_t step = job_->record->progress.step; step > first_step_) {
    events_->emit(memory_event(step));
  }
}

Event StepReport::step_event(const StepResult& result) {
  const double seconds = clock_.lap();
  Event event("step", result.step);
  event.with("loss", result.verdict.loss_sum / result.weight)
      .with("lr", result.verdict.learning_rate)
      .with("grad_norm", result.verdict.gradient_norm)
      .with("skipped", !result.verdict.applied)
      .with("first_row", result.first_row)
      .with("rows", result.rows)
      .with("tokens", result.tokens)
      .with("targets", result.targets)
      .with("seconds", seconds)
      .with("tokens_per_second", static_cast<double>(result.tokens) / seconds)
      .with("data_seconds", result.data_seconds)
      .with("stall_seconds", std::exchange(stall_seconds_, 0));
  if (result.flops > 0) {
    event.with("tflops_per_second", result.flops / seconds / 1e12);
  }
  if (assembly_->loss_scaling().is_on()) {
    event.with("loss_scale", result.verdict.loss_scale);
  }
  for (const auto& [group, rate] :
       assembly_->updater().rates_by_group(job_->record->progress.updates)) {
    event.with("lr." + group, rate);
  }
  for (const auto& [name, mean] : means_of(result.metrics, result.weight)) {
    event.with(name, mean);
  }
  return event;
}

Event StepReport::norms_event(const StepResult& result) const {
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

void StepReport::log_summaries(int64_t step) const {
  const auto values = assembly_->transforms().summaries(assembly_->mesh().hosts());
  if (values.empty()) {
    return;
  }
  Event event("summary", step);
  for (const auto& [name, value] : values) {
    event.with(name, value);
  }
  events_->emit(event);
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
