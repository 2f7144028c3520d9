// The updates that MaxText (through optax) and Cerebras' SGD made from the same gradients.
#include <format>
#include <fstream>

#include <ATen/ops/from_blob.h>
#include <ATen/ops/stack.h>
#include <nlohmann/json.hpp>

#include <trainer/api/tensor/optimizer.h>

#include "config/core_options.h"
#include "config/settings.h"
#include "loop/step_control.h"
#include "tensor_testing.h"
// After LibTorch's headers.
#include "messages.h"

namespace trainer::testing {
namespace {

using Json = nlohmann::json;

at::Tensor tensor_of(const Json& values) {
  std::vector<float> floats;
  for (const Json& value : values) {
    floats.push_back(value.is_string() ? std::stof(value.get<std::string>()) : value.get<float>());
  }
  return at::from_blob(floats.data(), {std::ssize(floats)}).clone();
}

Json cases_of(std::string_view file) {
  return Json::parse(std::ifstream(fixture(file))).at("cases");
}

// An optimizer over flat parameters.
class Rig {
 public:
  Rig(std::string_view name, const std::string& options, const Json& values_by_name)
      : optimizer_(name, options), network_(1, *backend_, at::kFloat) {
    Block& block = network_.graph().add_block("all");
    for (const auto& [parameter, values] : values_by_name.items()) {
      const Role role = parameter.starts_with("norm") ? Role::norm : Role::mlp_input;
      network_.graph().add_parameter(block, parameter, {std::ssize(values)}, role, nullptr);
    }
    optimizer_->declare({network_.trainable_parameters(), &network_.slots({"optimizer"})});
    network_.allocate(true);
    for (Parameter* parameter : network_.trainable_parameters()) {
      parameter->master().copy_(tensor_of(values_by_name.at(parameter->name())));
    }
  }

  void update(const Json& gradients, double rate, double multiplier) {
    for (Parameter* parameter : network_.trainable_parameters()) {
      parameter->gradient().copy_(tensor_of(gradients.at(parameter->name())));
    }
    optimizer_->update({.ops = &network_.ops(),
                        .learning_rate = at::scalar_tensor(rate),
                        .gradient_multiplier = at::scalar_tensor(multiplier),
                        .count = at::scalar_tensor(++updates_, at::kLong)});
  }

  /// A whole step, from the unscaled gradients.
  Verdict step(StepControl& control, const Json& gradients, double rate) {
    const std::vector<Parameter*> parameters = network_.trainable_parameters();
    control.plan({.weight = 1, .rates = {rate, rate}});
    for (Parameter* parameter : parameters) {
      parameter->gradient().copy_(
          tensor_of(gradients.at(parameter->name())).mul(control.loss_gradient()));
    }
    Update update{.ops = &network_.ops()};
    const at::Tensor squares = network_.squared_gradient_norms().sum();
    const at::Tensor numbers = control.judge(at::stack({squares.new_zeros({}), squares}), update);
    control.clip_values(parameters, update);
    optimizer_->update(update);
    ++updates_;
    return Verdict::read(std::span<const double, Verdict::numbers>(numbers.const_data_ptr<double>(),
                                                                   Verdict::numbers));
  }

  void check_weights(const Json& expected, double tolerance = 2e-6) const {
    for (Parameter* parameter : network_.trainable_parameters()) {
      INFO(parameter->name(), " after update ", updates_);
      CHECK(relative_error(parameter->master(), tensor_of(expected.at(parameter->name()))) <
            tolerance);
    }
  }

 private:
  Loaded<Backend> backend_{"reference"};
  Loaded<Optimizer> optimizer_;
  Network network_;
  int64_t updates_ = 0;
};

LossScaling scaling_of(const Json& golden) {
  Options precision("precision");
  std::ranges::find(core_sections(), "precision", &CoreSection::name)->declare(precision);
  for (const auto& [theirs, ours] : {std::pair("loss_scaling_factor", "loss_scale"),
                                     {"initial_loss_scale", "initial_loss_scale"},
                                     {"min_loss_scale", "min_loss_scale"},
                                     {"max_loss_scale", "max_loss_scale"},
                                     {"steps_per_increase", "growth_steps"},
                                     {"overflow_tolerance", "overflow_tolerance"}}) {
    if (golden.contains(theirs)) {
      precision.set(ours, parse_override(ours, golden[theirs].dump()).value, "the golden case");
    }
  }
  return LossScaling::resolve(precision);
}

}  // namespace

TEST_CASE("Cerebras' loss scaler, clipping and AdamW") {
  const Json cases = cases_of("modelzoo/loss_scale.json");
  REQUIRE(cases.size() == 9);
  for (const Json& golden : cases) {
    INFO(golden["name"].dump());
    const Json& optimizer = golden["optimizer"]["options"];
    const bool is_adamw = golden["optimizer"]["type"] == "AdamW";
    Json weights;
    for (const auto& [name, parameter] : golden["inputs"]["params"].items()) {
      weights[name] = parameter["values"];
    }
    Rig rig(
        is_adamw ? "adamw" : "sgd",
        is_adamw ? "variant = 'modelzoo'\nweight_decay = " + optimizer["weight_decay"].dump() : "",
        weights);
    const LossScaling scaling = scaling_of(golden["options"]);
    StepControl control({.scaling = scaling,
                         .clip_norm = golden["options"].value("max_gradient_norm", 0.0),
                         .clip_value = golden["options"].value("max_gradient_value", 0.0)},
                        c10::kCPU, 0, scaling.resume({}));
    int64_t skips = 0;
    for (size_t step = 0; step < golden["expected"]["steps"].size(); ++step) {
      const Json& expected = golden["expected"]["steps"][step];
      const Verdict verdict = rig.step(control, golden["inputs"]["grads"][step], optimizer["lr"]);
      rig.check_weights(expected["params"], golden["tolerance"]["atol"]);
      skips += verdict.applied ? 0 : 1;
      const Json& scaler = expected["scaler"];
      CHECK(verdict.scaler.loss_scale == scaler["loss_scale"].get<double>());
      CHECK(verdict.scaler.steps_since_rescale == scaler.value("steps_since_rescale", 0));
      CHECK(verdict.scaler.overflows_since_rescale == scaler.value("overflows_since_rescale", 0));
      CHECK(skips == scaler.value("num_skipped_steps", 0));
    }
  }
}

TEST_CASE("MaxText's SGD and AdamW") {
  const Json cases = cases_of("maxtext/optimizers.json");
  REQUIRE(cases.size() == 5);
  for (const Json& golden : cases) {
    INFO(golden["name"].dump());
    const Json& options = golden["options"];
    const Json& expected = golden["expected"];
    Json weights;
    for (const Json& parameter : golden["inputs"]["params"]) {
      weights[parameter["name"].get<std::string>()] = parameter["values"];
    }
    const std::string adamw =
        std::format("betas = [{}, {}]\neps = {}\nweight_decay = {}\nweight_decay_on = 'all'",
                    options["adam_b1"].dump(), options["adam_b2"].dump(),
                    options["adam_eps"].dump(), options["adam_weight_decay"].dump());
    const auto name = options["opt_type"].get<std::string>();
    Rig rig(name, name == "adamw" ? adamw : "", weights);
    for (size_t step = 0; step < expected["params"].size(); ++step) {
      rig.update(golden["inputs"]["grads"][step], expected["learning_rate"][step],
                 expected["grad_norm"][step].get<double>() /
                     expected["raw_grad_norm"][step].get<double>());
      rig.check_weights(expected["params"][step]);
    }
  }
}

TEST_CASE("Cerebras' SGD") {
  const Json cases = cases_of("modelzoo/optimizers.json");
  REQUIRE(cases.size() == 3);
  for (const Json& golden : cases) {
    INFO(golden["name"].dump());
    std::string options;
    for (const auto& [key, value] : golden["options"].items()) {
      options += key == "maximize" ? "" : std::format("{} = {}\n", key, value.dump());
    }
    Json weights;
    for (const auto& [name, parameter] : golden["inputs"]["params"].items()) {
      weights[name] = parameter["values"];
    }
    Rig rig("sgd", options, weights);
    for (size_t step = 0; step < golden["expected"]["params"].size(); ++step) {
      rig.update(golden["inputs"]["grads"][step], golden["options"]["lr"],
                 golden["options"].value("maximize", false) ? -1 : 1);
      rig.check_weights(golden["expected"]["params"][step]);
    }
  }
}

TEST_CASE("by default decay spares norms") {
  for (const char* name : {"adamw", "sgd"}) {
    Rig rig(name, "weight_decay = 0.5", Json::parse(R"({"norm": [2], "matrix": [2]})"));
    rig.update(Json::parse(R"({"norm": [0], "matrix": [0]})"), 0.5, 1);
    rig.check_weights(Json::parse(R"({"norm": [2], "matrix": [1.5]})"));
  }
}

TEST_CASE("D5 SGD refuses options that would have no effect") {
  check_mentions(refusal_of([] { const Loaded<Optimizer> sgd("sgd", "nesterov = true"); }),
                 {"optimizer.nesterov", "momentum"});
  check_mentions(refusal_of([] { const Loaded<Optimizer> sgd("sgd", "dampening = 0.5"); }),
                 {"optimizer.dampening", "momentum"});
}

}  // namespace trainer::testing
