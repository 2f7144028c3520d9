// Adafactor, by Model Zoo's rule. The means of rows and columns are small, so every shard keeps
// them whole.
#pragma once

#include "formula.h"
#include "shard_sums.h"

namespace trainer::optimizers {

class Adafactor final : public Formula {
 public:
  static void declare_options(Options& options) {
    declare_common(options, 1e-2);
    declare_pair(options, "eps",
                 "Two values: one added to squared gradients, and the minimum scale of a parameter")
        .above(0)
        .by_default(Value::List{1e-30, 1e-3})
        .shapes_state();
    options
        .declare("decay_rate", OptionType::real,
                 "At update t, the new squared gradient has the weight t ^ decay_rate in the "
                 "running averages")
        .by_default(-0.8)
        .at_most(0);
    declare_switch(options, "scale_parameter",
                   "Scale each update by the root mean square of its parameter", true);
    WeightDecay::declare_options(options).by_default(0.0);
  }

  explicit Adafactor(Options& options)
      : Formula(options),
        eps_(options.reals("eps")),
        decay_rate_(options.real("decay_rate")),
        scales_(options.boolean("scale_parameter")) {}

  void prepare(const Update& update) override {
    Clock clock(update);
    ShardSums sums;
    wholes_.resize(entries().size());
    for (size_t index = 0; index < entries().size(); ++index) {
      const Parameter& parameter = *entries()[index].parameter;
      Whole& whole = wholes_[index];
      const Step step = begin(entries()[index], update, clock);
      sums.add(parameter, whole.weight_square = step.weight.square().sum() / size_of(parameter));
      if (const int64_t rank = step.weight.dim(); rank >= 2) {
        const at::Tensor squares = step.gradient.square().add_(eps_[0]);
        sums.add(parameter, whole.rows = share_of_means(parameter, squares, rank - 1));
        sums.add(parameter, whole.columns = share_of_means(parameter, squares, rank - 2));
      }
    }
    sums.finish();
    for (size_t index = 0; index < entries().size(); ++index) {
      const Parameter& parameter = *entries()[index].parameter;
      Step step = begin(entries()[index], update, clock);
      sums.add(parameter, wholes_[index].direction_square =
                              direction(step, index).square_().sum() / size_of(parameter));
    }
    sums.finish();
  }

  void update(const Update& update) override {
    Clock clock(update);
    for (size_t index = 0; index < entries().size(); ++index) {
      const Whole& whole = wholes_[index];
      Step step = begin(entries()[index], update, clock);
      step.gradient = direction(step, index).div_(whole.direction_square.sqrt().clamp_min(1));
      if (scales_) {
        step.rate = step.rate * whole.weight_square.sqrt().clamp_min(eps_[1]);
      }
      apply(step);
      commit(entries()[index], update, step);
    }
  }

 private:
  /// Means of squares over a whole parameter, in this update.
  struct Whole {
    at::Tensor weight_square;
    at::Tensor direction_square;
    /// Of the gradient.
    at::Tensor rows;
    at::Tensor columns;
  };

  static double size_of(const Parameter& parameter) {
    return static_cast<double>(element_count(parameter.shape()));
  }

  static Shape without_axis(Shape shape, int64_t axis) {
    shape.erase(shape.begin() + axis);
    return shape;
  }

  /// This worker's slice of means along `axis`, with that axis put back.
  static at::Tensor slice_of_means(const Parameter& parameter, const at::Tensor& means,
                                   int64_t axis) {
    const Slice& slice = parameter.slice();
    at::Tensor view = means.unsqueeze(axis);
    for (int64_t other = 0; other < view.dim(); ++other) {
      view = other == axis ? view : view.narrow(other, slice.start[other], slice.extent[other]);
    }
    return view;
  }

  static at::Tensor share_of_means(const Parameter& parameter, const at::Tensor& values,
                                   int64_t axis) {
    at::Tensor means = values.new_zeros(without_axis(parameter.shape(), axis));
    slice_of_means(parameter, means, axis).copy_(values.sum(axis, true) / parameter.shape()[axis]);
    return means;
  }

  std::vector<Slot> slots_of(const Parameter& parameter) const override {
    const Shape& shape = parameter.shape();
    const int64_t rank = std::ssize(shape);
    if (rank < 2) {
      return {{"exp_avg_sq"}};
    }
    return {{.name = "exp_avg_sq_row", .shape = without_axis(shape, rank - 1)},
            {.name = "exp_avg_sq_col", .shape = without_axis(shape, rank - 2)}};
  }

  at::Tensor direction(Step& step, size_t index) const {
    const at::Tensor share = step.clock->count().pow(decay_rate_).to(at::kFloat);
    const auto average = [&](std::string_view name, const at::Tensor& value) {
      return step[name] = step[name].lerp(value, share);
    };
    const int64_t rank = step.weight.dim();
    if (rank < 2) {
      return step.gradient * average("exp_avg_sq", step.gradient.square().add_(eps_[0])).rsqrt();
    }
    const Parameter& parameter = *entries()[index].parameter;
    const at::Tensor rows = average("exp_avg_sq_row", wholes_[index].rows);
    const at::Tensor columns = average("exp_avg_sq_col", wholes_[index].columns);
    // Two roots, since the product of two means near eps would underflow.
    return (step.gradient *
            slice_of_means(parameter, (rows / rows.mean(-1, true)).rsqrt(), rank - 1))
        .mul_(slice_of_means(parameter, columns.rsqrt(), rank - 2));
  }

  /// By now the clipped direction has replaced the gradient.
  void apply(Step& step) const override { step.descend(step.with_decay(step.gradient)); }

  std::vector<double> eps_;
  double decay_rate_;
  bool scales_;
  /// For each entry.
  std::vector<Whole> wholes_;
};

}  // namespace trainer::optimizers
