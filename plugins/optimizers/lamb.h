// LAMB, by Model Zoo's rule, which has no bias correction. Each direction is computed twice, for
// its norm and for the step, so that no copy of them all is kept in between.
#pragma once

#include <ATen/ops/stack.h>

#include "adam_relatives.h"
#include "shard_sums.h"

namespace trainer::optimizers {

class Lamb final : public WithMoments {
 public:
  static void declare_options(Options& options) {
    declare_shared(options, {});
    declare_switch(options, "adam", "Use a trust ratio of 1, which gives Adam's update", false);
  }
  explicit Lamb(Options& options) : WithMoments(options), is_adam_(options.boolean("adam")) {}

  void prepare(const Update& update) override {
    if (is_adam_) {
      return;
    }
    Clock clock(update);
    ShardSums sums;
    squared_norms_.resize(entries().size());
    for (size_t index = 0; index < entries().size(); ++index) {
      std::vector<at::Tensor> of_pieces;
      for_pieces(entries()[index], [&](const Piece& piece, bool /*is_last*/) {
        Step step = begin(entries()[index], update, clock, piece);
        for (const at::Tensor& values : {step.weight.flatten(), direction(step).flatten()}) {
          of_pieces.push_back(values.square().sum());
        }
      });
      squared_norms_[index] = at::stack(of_pieces).view({-1, 2}).sum(0);
      sums.add(*entries()[index].parameter, squared_norms_[index]);
    }
    sums.finish();
  }

  void update(const Update& update) override {
    constexpr double largest_weight_norm = 10;
    Clock clock(update);
    for (size_t index = 0; index < entries().size(); ++index) {
      at::Tensor rate = update.learning_rate;
      if (!is_adam_) {
        const at::Tensor norms = squared_norms_[index].sqrt();
        const at::Tensor trust = norms[0].clamp_max(largest_weight_norm) / norms[1];
        rate = rate * at::where(norms.gt(0).all(), trust, 1.0);
      }
      update_in_pieces(entries()[index], update, clock, rate);
    }
  }

 private:
  at::Tensor direction(Step& step) const {
    const auto [mean, square] = advance_moments(step);
    return step.with_decay(mean / square.sqrt().add_(eps()));
  }

  void apply(Step& step) const override { step.descend(direction(step)); }

  bool is_adam_;
  /// For each entry, the squared norms of the whole weight and the whole direction.
  std::vector<at::Tensor> squared_norms_;
};

}  // namespace trainer::optimizers
