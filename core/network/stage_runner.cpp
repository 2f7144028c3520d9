#include "network/stage_runner.h"

#include <algorithm>
#include <deque>
#include <format>
#include <set>
#include <utility>

#include <ATen/ops/empty.h>

#include <trainer/api/error.h>
#include <trainer/api/packed_arrays.h>
#include <trainer/api/trace.h>

#include "mesh/binding.h"

namespace trainer {

StageRunner::StageRunner(const ModelGraph& graph, const Layout& layout, Mesh& mesh,
                         Backend& backend)
    : graph_(&graph),
      layout_(&layout),
      backend_(&backend),
      shards_(&mesh.along({Axis::fsdp})),
      later_stages_(mesh.size(Axis::pipeline) - 1 - mesh.index(Axis::pipeline)),
      next_(mesh, 1, backend.device()),
      previous_(mesh, -1, backend.device()) {}

void StageRunner::allocate(at::ScalarType dtype, bool with_gradients) {
  const bool is_sharded = shards_->size() > 1;
  if (with_gradients) {
    buckets_.emplace(*layout_, backend_->device(), /*fused=*/!is_sharded);
  }
  const auto gradient_of = [&](Parameter& holder) {
    return buckets_ && holder.trainable() ? buckets_->gradient_of(holder) : at::Tensor();
  };
  const auto masters = [&](const Parameter& holder, const Shape& sizes) {
    return at::empty(packed(sizes, holder.packing()),
                     at::device(backend_->device()).dtype(holder.stored_type()));
  };
  if (is_sharded) {
    for (Parameter* parameter : layout_->parameters()) {
      parameter->bind(masters(*parameter, parameter->slice().extent), gradient_of(*parameter));
    }
    rounded_ = RoundedWeights(*layout_, /*fused=*/false);
    const auto shown = rounded_.shown();  // These are the shards to send.
    sharded_.emplace(*graph_, *layout_, *shards_, dtype, with_gradients);
    return;
  }
  std::set<const Parameter*> bound;
  for (const Block* block : layout_->blocks()) {
    for (Parameter* handle : layout_->handles_of(*block)) {
      if (bound.insert(handle).second) {
        bind_parts(*handle, &Parameter::bind, masters(*handle, part_sizes(*handle)), gradient_of);
      }
    }
  }
  rounded_ = RoundedWeights(*layout_, /*fused=*/true);
}

at::Tensor StageRunner::infer(const Pass& pass) {
  rounded_.refresh(*pass.ops);
  const auto shown = rounded_.shown();
  Tensors flowing = previous_.exists() ? previous_.receive() : Tensors();
  for (size_t block = 0; block < layout_->blocks().size(); ++block) {
    enter(block, 1);
    flowing = run_without_graph(*layout_->blocks()[block], flowing, *backend_, pass);
  }
  if (sharded_) {
    sharded_->leave();
  }
  if (later_stages_ == 0) {
    return final_output(flowing, pass);
  }
  wait_for_last_send();
  last_send_ = next_.begin_send(flowing);
  return {};
}

void StageRunner::finish_inference() {
  wait_for_last_send();
}

// One forward, one backward: a stage runs ahead by one micro-batch for each stage after it, which
// keeps them all busy and bounds the activations that it holds.
void StageRunner::train(std::span<const Pass> passes) try {
  rounded_.refresh(*passes.front().ops);
  const auto shown = rounded_.shown();
  for (Parameter* parameter : layout_->parameters()) {
    parameter->discard_gradient();
    if (sharded_ && parameter->trainable()) {
      parameter->gradient();  // The sums are added to zeros.
    }
  }
  std::deque<InFlight> flights;
  size_t begun = 0;
  for (size_t done = 0; done < passes.size(); ++done) {
    for (; begun < passes.size() && begun <= done + later_stages_; ++begun) {
      flights.push_back(forward(passes[begun]));
      if (begun < done + later_stages_) {
        send_outputs(flights.back());
      }
    }
    // The next stage sends these before it takes the newest outputs.
    Tensors gradients = next_.exists() ? next_.receive() : Tensors{passes[done].loss_gradient};
    send_outputs(flights.back());
    backward(std::move(flights.front()), std::move(gradients), passes[done],
             done + 1 == passes.size());
    flights.pop_front();
  }
  const TraceSpan span("sum gradients");
  if (sharded_) {
    sharded_->leave();
  }
  wait_for_last_send();
  buckets_.value().finish();
} catch (...) {
  // Training goes on after a graph's capture has failed.
  if (sharded_) {
    sharded_->abandon();
  }
  buckets_.value().abandon();
  throw;
}

StageRunner::InFlight StageRunner::forward(const Pass& pass) {
  const TraceSpan span("forward");
  InFlight flight;
  Tensors flowing = previous_.exists() ? previous_.receive() : Tensors();
  bool trains_before = layout_->trains_before();
  for (const Block* block : layout_->blocks()) {
    enter(flight.records.size(), 1);
    // The last block's backward follows at once, so running it twice would save nothing.
    const bool recompute = block->recompute && block != graph_->blocks().back();
    flowing = flight.records.emplace_back(*block, trains_before)
                  .forward(std::move(flowing), *backend_, pass, recompute);
    trains_before = trains_before || std::ranges::any_of(block->parameters, &Parameter::trainable);
  }
  if (later_stages_ == 0) {
    pass.add_metric("loss", final_output(flowing, pass));
  } else {
    flight.outputs = std::move(flowing);
  }
  return flight;
}

void StageRunner::send_outputs(InFlight& flight) {
  if (next_.exists() && !flight.outputs_sent) {
    flight.outputs_sent = next_.begin_send(std::exchange(flight.outputs, {}));
  }
}

void StageRunner::backward(InFlight flight, Tensors gradients, const Pass& pass, bool is_last) {
  const TraceSpan span("backward");
  if (flight.outputs_sent) {
    std::exchange(flight.outputs_sent, {})();
  }
  for (size_t block = flight.records.size(); block-- > 0;) {
    enter(block, -1);
    gradients = flight.records[block].backward(std::move(gradients), *backend_, pass);
    reduce(block, is_last);
  }
  if (previous_.exists()) {
    wait_for_last_send();
    last_send_ = previous_.begin_send(gradients);
  }
}

void StageRunner::enter(size_t block, int direction) {
  if (sharded_) {
    const TraceSpan span("gather weights");
    const size_t next = block + direction;
    sharded_->enter(block, next < layout_->blocks().size() ? std::optional(next) : std::nullopt);
  }
}

void StageRunner::reduce(size_t block, bool is_last) {
  const auto sum_over_replicas = [this, block, is_last] {
    if (is_last) {
      buckets_.value().passed(block);
    }
  };
  if (sharded_) {
    const TraceSpan span("sum gradients");
    sharded_->reduce(sum_over_replicas);
    return;
  }
  for (Parameter* parameter : layout_->blocks()[block]->parameters) {
    if (is_last && parameter->trainable()) {
      parameter->gradient();  // Zeros, if nothing has written it.
    }
  }
  sum_over_replicas();
}

at::Tensor StageRunner::final_output(const Tensors& outputs, const Pass& pass) const {
  const bool predicts = pass.mode == Mode::predict;
  if (outputs.size() != 1 || !outputs[0].defined() || outputs[0].dim() != (predicts ? 3 : 0)) {
    throw Error(
        std::format("the model's last block ({}) must return {}",
                    graph_->blocks().empty() ? "it has none" : graph_->blocks().back()->name,
                    predicts ? "logits [rows, tokens, vocabulary]" : "one scalar loss"));
  }
  return outputs[0].detach().to(at::kFloat);
}

void StageRunner::wait_for_last_send() {
  if (last_send_) {
    std::exchange(last_send_, {})();
  }
}

}  // namespace trainer
