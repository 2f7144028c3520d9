#pragma once

#include <fstream>

#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>
#include <nlohmann/json.hpp>

#include "loop/step_control.h"
#include "tensor_testing.h"
#include "update/transforms.h"
#include "update/updater.h"
// After LibTorch's headers.
#include "configured.h"
#include "messages.h"

namespace trainer::testing {

using Json = nlohmann::json;

inline at::Tensor tensor_of(const Json& values) {
  std::vector<float> floats;
  for (const Json& value : values) {
    floats.push_back(value.is_string() ? std::stof(value.get<std::string>()) : value.get<float>());
  }
  return at::from_blob(floats.data(), {std::ssize(floats)}).clone();
}

inline Json cases_of(std::string_view file) {
  return Json::parse(std::ifstream(fixture(file))).at("cases");
}

struct Weight {
  at::Tensor values;
  Role role = Role::mlp_input;
};

/// All that a run has between its gradients and its weights, with the real plugins.
class Rig {
 public:
  Rig(const std::string& toml, const std::map<std::string, Weight>& weights)
      : configuration_(toml),
        transforms_(*configuration_),
        updater_(*configuration_),
        network_(1, *backend_, at::kFloat) {
    Block& block = network_.graph().add_block("all");
    for (const auto& [name, weight] : weights) {
      network_.graph().add_parameter(block, name, weight.values.sizes().vec(), weight.role,
                                     nullptr);
    }
    transforms_.declare(network_, 0);
    updater_.choose_groups(network_.graph());
    updater_.declare(network_, Mesh::solo());
    updater_.start(100);
    network_.allocate(true);
    for (Parameter* parameter : network_.graph().parameters()) {
      parameter->master().copy_(weights.at(parameter->name()).values);
    }
    transforms_.start(0, [](const StatePath&) { return false; });
    const Options& core = configuration_->core("optimizer");
    const LossScaling scaling = LossScaling::resolve(configuration_->core("precision"));
    control_.emplace(StepControl::Rules{.scaling = scaling,
                                        .clip_norm = core.real("clip_norm"),
                                        .clip_value = core.real("clip_value"),
                                        .scheduled_values = std::ssize(updater_.schedule(0))},
                     c10::kCPU, 0, scaling.resume({}));
  }

  const Updater& updater() const { return updater_; }
  const Transforms& transforms() const { return transforms_; }

  /// From the unscaled gradients; those that are left out are zero.
  Verdict step(const NamedTensors& gradients) {
    StepControl& control = control_.value();
    const std::vector<Parameter*> parameters = network_.trainable_parameters();
    const std::vector<double> schedule = updater_.schedule(updates_);
    control.plan({.weight = 1, .updates = updates_, .schedules = {schedule, schedule}});
    for (Parameter* parameter : parameters) {
      parameter->discard_gradient();
      if (const auto given = gradients.find(parameter->name()); given != gradients.end()) {
        parameter->gradient().copy_(
            given->second.reshape(parameter->shape()).mul(control.loss_gradient()));
      }
    }
    Update update{.ops = &network_.ops()};
    transforms_.transform_gradients(updates_ + 1);
    const at::Tensor squares = network_.squared_gradient_norms();
    const at::Tensor numbers =
        control.judge(at::stack({squares.new_zeros({}), squares.sum()}), update);
    control.clip_values(parameters, update);
    transforms_.around(updates_ + 1, [&] {
      updater_.prepare(update, control.scheduled(), squares);
      updater_.apply();
    });
    const Verdict verdict = Verdict::read(std::span<const double, Verdict::numbers>(
        numbers.const_data_ptr<double>(), Verdict::numbers));
    updates_ += verdict.applied ? 1 : 0;
    return verdict;
  }

  /// Copies of the fp32 arrays and of the masks, by paths such as "model/weight".
  NamedTensors state() const {
    NamedTensors found;
    for (const StateArray& array : network_.state_arrays()) {
      if (array.dtype == DType::float32 || array.dtype == DType::boolean) {
        const auto type = array.dtype == DType::boolean ? at::kBool : at::kFloat;
        found[describe(array.path)] = at::from_blob(array.data, array.shape, type).clone();
      }
    }
    return found;
  }

 private:
  Loaded<Backend> backend_{"reference"};
  Configured configuration_;
  Transforms transforms_;
  Updater updater_;
  Network network_;
  std::optional<StepControl> control_;
  int64_t updates_ = 0;
};

}  // namespace trainer::testing
