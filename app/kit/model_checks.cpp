#include <cmath>
#include <format>

#include <ATen/ops/randn_like.h>

#include "assembly/assembly.h"
#include "kit/checks.h"
#include "network/network.h"
#include "plan/local_batch.h"

namespace trainer::kit {
namespace {

/// A model with its initial weights, and a batch of the first sequences.
class ReadyModel {
 public:
  explicit ReadyModel(const Subject& subject)
      : configuration_(subject.settings(), *subject.catalog),
        assembly_(configuration_, Purpose::training, solo_world()) {
    constexpr int64_t count = 2;
    assembly_.declare({});
    assembly_.allocate();
    assembly_.initialise();
    assembly_.start(0, false);
    const auto data = assembly_.data().open_training(assembly_.data_setup(subject.demo_folder));
    const LocalBatch local_batch = assembly_.reader_of(*data, count).read(0, count, 1);
    batch = local_batch.micro_batches(local_batch.tables.to(assembly_.backend().device())).front();
  }

  Network& network() const { return assembly_.network(); }
  int64_t vocab_size() const { return assembly_.vocab_size(); }

  /// Also computes the gradients.
  double loss() const {
    network().mark_weights_written();
    for (Parameter* parameter : network().trainable_parameters()) {
      parameter->discard_gradient();
    }
    const MetricSums sums = network().compute_gradients({&batch, 1}, batch.weights.new_ones({}));
    return sums.at("loss").item<double>();
  }

  Batch batch;

 private:
  Configuration configuration_;
  Assembly assembly_;
};

void check_gradients(const Subject& subject) {
  constexpr double distance = 0.005;
  constexpr size_t most_parameters = 64;
  const ReadyModel model(subject);
  const std::vector<Parameter*> parameters = model.network().trainable_parameters();
  const size_t stride = (parameters.size() / most_parameters) + 1;
  for (size_t index = 0; index < parameters.size(); index += stride) {
    Parameter& parameter = *parameters[index];
    const double loss = model.loss();
    const at::Tensor gradient = parameter.gradient().clone();
    const auto unit = [](const at::Tensor& values) { return values.div(values.norm().add(1e-30)); };
    // The random part finds a gradient that points the wrong way.
    const at::Tensor direction = unit(gradient).add(unit(at::randn_like(gradient)));
    const at::Tensor kept = parameter.master().clone();
    const auto loss_at = [&](double step) {
      parameter.master().copy_(kept.add(direction, step));
      return model.loss();
    };
    if (!gradient.any().item<bool>()) {
      // A missing gradient would hide in the noise of a short step.
      const double moved = loss_at(0.05 * std::sqrt(gradient.numel()));
      require(std::abs(moved - loss) <= 1e-5 * std::abs(loss),
              std::format("the loss depends on {}, but its gradient is 0", parameter.name()));
    }
    const double measured = (loss_at(distance) - loss_at(-distance)) / (2 * distance);
    parameter.master().copy_(kept);
    const auto claimed = gradient.mul(direction).sum().item<double>();
    const double noise = 1e-6 * std::abs(loss) / distance;
    require(std::abs(measured - claimed) <= (0.05 * std::abs(measured)) + noise,
            std::format("the loss has the slope {:.4g} in {}, but the gradient says {:.4g}",
                        measured, parameter.name(), claimed));
  }
}

void check_weights(const Subject& subject) {
  const ReadyModel model(subject);
  const auto last_of = [](const at::Tensor& table) { return table.select(1, -1); };
  last_of(model.batch.weights).zero_();
  const double loss = model.loss();
  last_of(model.batch.targets).add_(1).remainder_(model.vocab_size());
  require(model.loss() == loss, "a target with the weight 0 changes the loss");
}

void check_prediction(const Subject& subject) {
  const ReadyModel model(subject);
  const at::Tensor logits = model.network().predict(model.batch.tokens);
  const Shape expected{model.batch.tokens.size(0), model.batch.tokens.size(1), model.vocab_size()};
  require(
      logits.sizes() == expected,
      std::format("its logits are {}, not {}", describe(logits.sizes().vec()), describe(expected)));
  require(logits.isfinite().all().item<bool>(), "its logits are not finite");
}

}  // namespace

Checks model_checks() {
  return {{"has the gradients of its loss", check_gradients},
          {"leaves out targets with no weight", check_weights},
          {"predicts", check_prediction}};
}

}  // namespace trainer::kit
