// The updates that MaxText (through optax) and Cerebras' SGD made from the same gradients.
#include <format>
#include <fstream>

#include <ATen/ops/from_blob.h>
#include <nlohmann/json.hpp>

#include <trainer/api/tensor/optimizer.h>

#include "tensor_testing.h"
// After LibTorch's headers.
#include "messages.h"

namespace trainer::testing {
namespace {

using Json = nlohmann::json;

at::Tensor tensor_of(const Json& values) {
  auto floats = values.get<std::vector<float>>();
  return at::from_blob(floats.data(), {std::ssize(floats)}).clone();
}

Json cases_of(std::string_view file) {
  return Json::parse(std::ifstream(fixture(file))).at("cases");
}

// An optimizer over flat parameters.
class Rig {
 public:
  Rig(std::string_view name, const std::string& options, const Json& values_by_name)
      : optimizer_(name, options), network_(1, *backend_, at::kFloat, group_) {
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

  void check_weights(const Json& expected) const {
    for (Parameter* parameter : network_.trainable_parameters()) {
      INFO(parameter->name(), " after update ", updates_);
      CHECK(relative_error(parameter->master(), tensor_of(expected.at(parameter->name()))) < 2e-6);
    }
  }

 private:
  SoloGroup group_;
  Loaded<Backend> backend_{"reference"};
  Loaded<Optimizer> optimizer_;
  Network network_;
  int64_t updates_ = 0;
};

}  // namespace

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
