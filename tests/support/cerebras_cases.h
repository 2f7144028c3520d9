// The golden cases in which Cerebras' optimizers take given gradients.
#pragma once

#include <trainer/sdk/io/spelling.h>

#include "update_rig.h"

namespace trainer::testing {

inline const std::string steady = "[scheduler]\nname = 'constant'\n";

inline void check_near(const at::Tensor& ours, const at::Tensor& theirs, double relative,
                       double absolute) {
  const at::Tensor expected = theirs.reshape(ours.sizes());
  CHECK(ours.sub(expected).abs().sub(expected.abs().mul(relative)).max().item<double>() <=
        absolute);
}

inline NamedTensors gradients_of(const Json& golden) {
  NamedTensors gradients;
  for (const auto& [name, values] : golden.items()) {
    if (!values.is_null()) {
      gradients[name] = tensor_of(values);
    }
  }
  return gradients;
}

inline std::map<std::string, Weight> cerebras_weights(const Json& golden) {
  std::map<std::string, Weight> weights;
  for (const auto& [name, parameter] : golden["inputs"]["params"].items()) {
    weights[name] = {tensor_of(parameter["values"]).view(parameter["shape"].get<Shape>())};
  }
  return weights;
}

inline std::string cerebras_optimizer(const Json& type, const Json& options) {
  const std::string name = sdk::lower_case(type.get<std::string>());
  std::string toml = std::format("[optimizer]\nname = '{}'\n{}", name,
                                 name == "adam" || name == "adamw" ? "variant = 'modelzoo'\n" : "");
  for (const auto& [key, value] : options.items()) {
    toml += std::format("{} = {}\n", key, value.dump());
  }
  return toml;
}

inline void check_weights(const Rig& rig, const Json& expected, const Json& tolerance) {
  for (const auto& [name, values] : expected.items()) {
    INFO(name);
    check_near(rig.state().at("model/" + name), tensor_of(values), tolerance["rtol"],
               tolerance["atol"]);
  }
}

inline void check_optimizer_state(const Rig& rig, const Json& golden) {
  for (const auto& [parameter, state] : golden["expected"]["state"].items()) {
    for (const auto& [name, tensor] : state.items()) {
      // The core counts the updates, and the powers follow from that.
      if (name != "step" && !name.ends_with("_power")) {
        const std::string path = std::format("optimizer/{}/{}", name, parameter);
        INFO(path);
        check_near(rig.state().at(path), tensor_of(tensor["values"]), golden["tolerance"]["rtol"],
                   golden["tolerance"]["atol"]);
      }
    }
  }
}

}  // namespace trainer::testing
