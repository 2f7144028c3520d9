// Muon, by MaxText's rule, which is optax's. All but the hidden matrices get Nesterov AdamW.
#pragma once

#include <algorithm>
#include <cmath>
#include <format>
#include <map>

#include <trainer/api/error.h>

#include "formula.h"
#include "orthogonalizer.h"

namespace trainer::optimizers {

class Muon final : public Formula {
 public:
  static void declare_options(Options& options) {
    declare_common(options, 0.02);
    declare_real(options, "momentum", "The momentum factor for matrices", 0.95).below(1);
    options.declare("ns_steps", OptionType::integer, "The number of Newton-Schulz iterations")
        .by_default(5)
        .at_least(0)
        .at_most(100);
    options
        .declare("ns_dtype", OptionType::choice,
                 "The dtype of the Newton-Schulz iterations; auto is bf16 if precision.dtype is, "
                 "else fp32")
        .words({"auto", "fp32", "bf16"})
        .by_default("auto")
        .affects_rounding();
    options
        .declare("consistent_rms", OptionType::real,
                 "Scale each matrix's update to this root mean square; with 0.2, AdamW's learning "
                 "rate carries over")
        .above(0);
    declare_switch(options, "orthogonalize",
                   "Set to false in a parameter group to update its matrices with AdamW", true)
        .on_resume(OnResume::fixed);
    WeightDecay::declare_options(options).by_default_from("0");
    options
        .declare("adam_weight_decay", OptionType::real,
                 "The weight decay of the parameters that AdamW updates")
        .by_default_from("weight_decay if that is given, else 0.1")
        .at_least(0);
    declare_betas(options).by_default(Value::List{0.9, 0.95});
    declare_eps(options).by_default(1e-8);
    declare_eps_root(options);
    declare_moment_dtypes(options);
  }

  explicit Muon(Options& options)
      : Formula(options, adam_decay(options)),
        options_(options),
        matrix_decay_{options.has("weight_decay") ? options.real("weight_decay") : 0},
        momentum_(options.real("momentum")),
        consistent_rms_(options.has("consistent_rms") ? options.real("consistent_rms") : 0),
        betas_(options),
        eps_(options.real("eps")),
        eps_root_(options.real("eps_root")) {}

  std::optional<double> base_weight_decay() const override { return matrix_decay_.strength; }

  void declare(const OptimizerSetup& setup) override {
    std::vector<Parameter*> matrices;
    for (Parameter* parameter : setup.parameters) {
      is_hidden_matrix(*parameter) ? matrices.push_back(parameter) : add(*parameter, *setup.state);
    }
    for (Parameter* matrix : matrices) {
      if (matrix->shape().size() < 2) {
        throw Refusal(
            std::format("Muon needs {} to be a matrix; put it in an [[optimizer.group]] "
                        "with orthogonalize = false",
                        matrix->name()));
      }
      matrices_.push_back(entry_for(*matrix, *setup.state));
    }
    const bool in_bf16 = options_.is("ns_dtype", "auto") ? setup.dtype == at::kBFloat16
                                                         : options_.is("ns_dtype", "bf16");
    orthogonalizer_.emplace(matrices, *setup.workers,
                            Orthogonalizer::Rules{options_.integer("ns_steps"), eps_,
                                                  in_bf16 ? at::kBFloat16 : at::kFloat});
  }

  // This is `look_ahead` as one sum of the old momentum and the gradient.
  void prepare(const Update& update) override {
    Clock clock(update);
    const at::Tensor of_mean = momentum_ / clock.correction(momentum_, 1);
    const at::Tensor of_momentum = (of_mean * momentum_).to(at::kFloat);
    const at::Tensor of_gradient = ((of_mean + clock.correction(momentum_).reciprocal()) *
                                    (1 - momentum_) * multiplier_of(update))
                                       .to(at::kFloat);
    const auto fill = [&](const std::vector<size_t>& indices,
                          const std::vector<at::Tensor>& inputs) {
      sdk::WeightedSums op;
      for (const size_t index : indices) {
        const Entry& entry = matrices_[index];
        op.entries.push_back({{inputs[op.entries.size()]},
                              entry.stored("momentum_buffer"),
                              {entry.parameter->gradient()},
                              of_momentum,
                              of_gradient});
      }
      update.ops->run(op);
    };
    directions_ = orthogonalizer_.value()(fill, *update.ops);
  }

  void update(const Update& update) override {
    Formula::update(update);
    const at::Tensor& rate = update.learning_rate;
    const at::Tensor of_momentum = rate.new_full({}, momentum_);
    const at::Tensor of_gradient = multiplier_of(update) * (1 - momentum_);
    const Decay decay = matrix_decay_.of_matrices(update);
    const at::Tensor of_weight =
        1 - ((decay.scheduled.defined() ? rate * decay.scheduled : rate) * decay.factor);
    sdk::WeightedSums op{.skip = update.skip};
    std::map<double, at::Tensor> of_directions;
    for (size_t index = 0; index < matrices_.size(); ++index) {
      const Entry& entry = matrices_[index];
      const double scale = scale_of(entry.parameter->shape());
      at::Tensor& of_direction = of_directions[scale];
      of_direction = of_direction.defined() ? of_direction : rate * -scale;
      const sdk::Stored mean = entry.stored("momentum_buffer");
      const sdk::Stored weight{entry.parameter->master()};
      op.entries.push_back({mean,
                            mean,
                            {entry.parameter->gradient()},
                            of_momentum,
                            of_gradient,
                            entry.noise(update, entry.state.at("momentum_buffer").moment)});
      op.entries.push_back({weight,
                            weight,
                            {directions_[index]},
                            of_weight,
                            of_direction,
                            entry.noise(update, sdk::NoiseFor::weight)});
    }
    update.ops->run(op);
    directions_.clear();
  }

 private:
  /// The defaults are left unresolved, or a group would inherit them beside its own `weight_decay`.
  static WeightDecay adam_decay(const Options& options) {
    const bool follows = options.has("weight_decay") && !options.has("adam_weight_decay");
    const char* name = follows ? "weight_decay" : "adam_weight_decay";
    return {.strength = options.has(name) ? options.real(name) : 0.1,
            .on_all = options.is("weight_decay_on", "all"),
            .follows_schedule = follows};
  }

  /// Updates the moment, and returns its Nesterov look-ahead with the bias corrected.
  static at::Tensor look_ahead(Step& step, std::string_view moment, double beta) {
    const at::Tensor& mean = step.average(moment, step.gradient, beta);
    return (mean * (beta / step.clock->correction(beta, 1)).to(at::kFloat))
        .addcmul_(step.gradient, ((1 - beta) / step.clock->correction(beta)).to(at::kFloat));
  }

  bool is_hidden_matrix(const Parameter& parameter) const {
    const Role role = parameter.role();
    return options_.boolean("orthogonalize") &&
           (role == Role::attention || role == Role::mlp_input || role == Role::mlp_output);
  }

  double scale_of(const Shape& shape) const {
    const auto outputs = static_cast<double>(shape.end()[-2]);
    const auto inputs = static_cast<double>(shape.back());
    return consistent_rms_ > 0 ? consistent_rms_ * std::sqrt(std::max(inputs, outputs))
                               : std::sqrt(std::max(1.0, outputs / inputs));
  }

  std::vector<Slot> slots_of(const Parameter& parameter) const override {
    using enum sdk::NoiseFor;
    if (is_hidden_matrix(parameter)) {
      return {moment_slot(options_, parameter, "momentum_buffer", first_moment)};
    }
    return {moment_slot(options_, parameter, "exp_avg", first_moment),
            moment_slot(options_, parameter, "exp_avg_sq", second_moment)};
  }

  void apply(Step& step) const override {
    const at::Tensor mean = look_ahead(step, "exp_avg", betas_.first);
    const at::Tensor square = step.average("exp_avg_sq", step.gradient.square(), betas_.second) /
                              step.clock->correction(betas_.second);
    step.descend(step.with_decay(mean / square.add_(eps_root_).sqrt_().add_(eps_)));
  }

  const Options& options_;
  WeightDecay matrix_decay_;
  double momentum_;
  /// 0 for none.
  double consistent_rms_;
  Betas betas_;
  double eps_;
  double eps_root_;
  std::vector<Entry> matrices_;
  std::optional<Orthogonalizer> orthogonalizer_;
  /// For each of `matrices_`, from `prepare` to `update`.
  std::vector<at::Tensor> directions_;
};

}  // namespace trainer::optimizers
