#pragma once

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <limits>
#include <string_view>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/options.h>
#include <trainer/api/tensor/transform.h>

namespace trainer::probes {

/// Harms the run at chosen steps.
class Saboteur final : public Transform {
 public:
  static void declare_options(Options& options) {
    const auto declare_steps = [&](const char* name, const char* help) {
      options.declare(name, OptionType::integer, help)
          .list()
          .by_default(Value::List{})
          .on_resume(OnResume::harmless)
          .per_start();
    };
    declare_steps("nan_gradient_at", "The steps whose gradient gets a NaN");
    declare_steps("nan_weight_at", "The steps after which a weight is NaN");
    declare_steps("throw_at", "The steps in which one worker throws");
    declare_steps("signal_at", "The steps in which the signal is raised");
    declare_steps("die_at", "The steps in which a worker dies if there is a file victim-RANK");
    declare_steps("die_after", "The same, once the weights are updated");
    declare_steps("spike_after", "The steps after which the weights are far too large, once");
    options.declare("signal_on_replay", OptionType::boolean, "Raise it only after the spike")
        .by_default(false)
        .on_resume(OnResume::harmless)
        .per_start();
    options.declare("poison", OptionType::string, "The layer whose output is NaN at the token `!`");
    options.declare("counts_tokens", OptionType::boolean, "Add the metric mean_token")
        .by_default(false);
    options.declare("has_state", OptionType::boolean, "Declare a tensor").by_default(false);
    options.declare("signal", OptionType::integer, "Its number")
        .by_default(SIGTERM)
        .on_resume(OnResume::harmless)
        .per_start();
  }

  explicit Saboteur(Options& options) : options_(options) {}

  bool leaves_updates_alone() const override {
    return options_.value("nan_weight_at").list().empty() &&
           options_.value("spike_after").list().empty();
  }

  void declare(const TransformSetup& setup) override {
    victim_ = *std::ranges::find(setup.graph->parameters(), "norm.weight", &Parameter::name);
    for (const Block* block : setup.graph->blocks()) {
      for (Site* site : block->sites) {
        if (options_.value("poison") == Value(site->name())) {
          site->add_to_output([](const at::Tensor& /*input*/, const Pass& pass) {
            return pass.batch->tokens.ne('!').to(at::kFloat).log().mul(0).unsqueeze(-1);
          });
        }
      }
    }
    if (options_.boolean("counts_tokens")) {
      Block& first = *setup.graph->blocks().front();
      first.forward = [inner = first.forward](const Tensors& inputs, const Pass& pass) {
        pass.add_metric("mean_token", pass.batch->tokens.mul(pass.batch->weights).sum());
        return inner(inputs, pass);
      };
    }
    if (options_.boolean("has_state")) {
      setup.state->replicated({"count"}, {}, at::kLong);
    }
  }

  void transform_gradients(const TransformStep& step) override {
    if (is_due("nan_gradient_at", step) && has_last_element()) {
      victim_->gradient().select(0, 0).fill_(nan);
    }
    if (is_due("throw_at", step) && has_last_element()) {
      throw Error("sabotage");
    }
    die_if_victim("die_at", step);
    if (is_due("signal_at", step) && (has_spiked_ || !options_.boolean("signal_on_replay"))) {
      (void)std::raise(static_cast<int>(options_.integer("signal")));
    }
  }

  void transform_weights(const TransformStep& step) override {
    if (is_due("nan_weight_at", step) && has_last_element()) {
      victim_->master().select(0, 0).fill_(nan);
      victim_->mark_written();
    }
    if (is_due("spike_after", step) && !std::exchange(has_spiked_, true)) {
      victim_->master().fill_(1e3);
      victim_->mark_written();
    }
    die_if_victim("die_after", step);
  }

 private:
  static constexpr double nan = std::numeric_limits<double>::quiet_NaN();

  /// Only one shard is harmed.
  bool has_last_element() const {
    const Slice& slice = victim_->slice();
    return victim_->is_here() && slice.start[0] + slice.extent[0] == victim_->shape()[0];
  }

  void die_if_victim(std::string_view option, const TransformStep& step) const {
    const char* role = std::getenv("TRAINER_WORKER");  // NOLINT(concurrency-mt-unsafe)
    // The file goes, so that the replacement lives.
    if (is_due(option, step) && std::filesystem::remove(std::format(
                                    "victim-{}", std::stoi(role != nullptr ? role : "0")))) {
      (void)std::raise(SIGKILL);
    }
  }

  bool is_due(std::string_view option, const TransformStep& step) const {
    return std::ranges::count(options_.value(option).list(), Value(step.step)) > 0;
  }

  const Options& options_;
  Parameter* victim_ = nullptr;
  bool has_spiked_ = false;
};

}  // namespace trainer::probes
