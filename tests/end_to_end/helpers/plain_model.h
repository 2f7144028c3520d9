#pragma once

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>

#include <trainer/api/options.h>
#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/tensor/model.h>
#include <trainer/sdk/layers/layers.h>

namespace trainer::probes {

/// Predicts each token from the one before, in one block of plain ATen calls.
class PlainModel final : public Model, public Replayable {
 public:
  static void declare_options(Options& options) {
    options.declare("replayable", OptionType::boolean, "Make that promise").by_default(false);
    options.declare("reads_back", OptionType::boolean, "Break it").by_default(false);
    options.declare("overflows", OptionType::boolean, "Give gradients that no scale can save")
        .by_default(false);
    options.declare("loss_factor", OptionType::real, "Multiplies the loss").by_default(1.0);
  }

  explicit PlainModel(Options& options) : options_(options) {}

  void* query(std::string_view asked) noexcept override {
    const bool promises = asked == Replayable::id && options_.boolean("replayable");
    return promises ? static_cast<Replayable*>(this) : nullptr;
  }

  int64_t vocab_size() const override { return 256; }
  BatchShape default_batch(c10::Device /*device*/) const override { return {4, 16}; }

  void declare(ModelGraph& graph) override {
    Block& block = graph.add_block("all");
    table_ = &graph.add_parameter(block, "table", {256, 16}, Role::embedding, sdk::normal(1));
    head_ = &graph.add_parameter(block, "head", {256, 16}, Role::head, sdk::normal(0.02));
    block.forward = [this](const Tensors&, const Pass& pass) {
      return Tensors{pass.mode == Mode::predict ? logits_of(*pass.batch) : loss(pass)};
    };
  }

 private:
  at::Tensor logits_of(const Batch& batch) const {
    return at::linear(at::embedding(table_->value(), batch.tokens), head_->value());
  }

  at::Tensor loss(const Pass& pass) const {
    const Batch& batch = *pass.batch;
    const at::Tensor logits = logits_of(batch);
    pass.add_metric("logit_bytes", batch.weights.sum().mul(logits.element_size()));
    const at::Tensor losses = at::cross_entropy_loss(logits.flatten(0, 1), batch.targets.flatten(),
                                                     {}, at::Reduction::None);
    at::Tensor sum = losses.mul(batch.weights.flatten()).sum().mul(options_.real("loss_factor"));
    if (options_.boolean("reads_back")) {
      (void)sum.item<float>();
    }
    // Zero, with an infinite slope.
    return options_.boolean("overflows") ? sum.add(head_->value().sub(head_->master()).sqrt().sum())
                                         : sum;
  }

  const Options& options_;
  Parameter* table_ = nullptr;
  Parameter* head_ = nullptr;
};

}  // namespace trainer::probes
