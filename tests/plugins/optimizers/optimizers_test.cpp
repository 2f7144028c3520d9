// The updates that MaxText (through optax) and Cerebras' optimizers made from the same gradients.
#include <ATen/Parallel.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>

#include "cerebras_cases.h"

namespace trainer::testing {
namespace {

std::string lines_of(const Json& options,
                     std::initializer_list<std::pair<const char*, const char*>> names) {
  std::string lines;
  for (const auto& [theirs, ours] : names) {
    if (options.contains(theirs) && !options[theirs].is_null()) {
      lines += std::format("{} = {}\n", ours, options[theirs].dump());
    }
  }
  return lines;
}

TEST_CASE("Cerebras' optimizers") {
  const Json cases = cases_of("modelzoo/optimizers.json");
  REQUIRE(cases.size() == 41);
  for (const Json& golden : cases) {
    INFO(golden["name"].dump());
    const Json& inputs = golden["inputs"];
    std::string toml = cerebras_optimizer(golden["optimizer"], golden["options"]) +
                       "clip_norm = 0\nskip_unused = true\n";
    for (const Json& theirs : inputs.value("groups", Json::array())) {
      toml += "[[optimizer.group]]\n" +
              lines_of(theirs, {{"params", "filter"}, {"weight_decay", "weight_decay"}});
    }
    toml += inputs.contains("lr_per_step")
                ? "[scheduler]\nname = 'piecewise'\nmilestones = [1, 2, 3, 4, 5]\nvalues = " +
                      inputs["lr_per_step"].dump()
                : steady;
    Rig rig(toml, cerebras_weights(golden));
    for (size_t step = 0; step < inputs["grads"].size(); ++step) {
      rig.step(gradients_of(inputs["grads"][step]));
      check_weights(rig, golden["expected"]["params"][step], golden["tolerance"]);
    }
    check_optimizer_state(rig, golden);
  }
}

TEST_CASE("Cerebras' loss scaler, clipping and AdamW") {
  const Json cases = cases_of("modelzoo/loss_scale.json");
  REQUIRE(cases.size() == 9);
  for (const Json& golden : cases) {
    INFO(golden["name"].dump());
    const Json& options = golden["options"];
    Rig rig(cerebras_optimizer(golden["optimizer"]["type"], golden["optimizer"]["options"]) +
                std::format("clip_norm = {}\nclip_value = {}\n",
                            options.value("max_gradient_norm", 0.0),
                            options.value("max_gradient_value", 0.0)) +
                steady + "[precision]\n" +
                lines_of(options, {{"loss_scaling_factor", "loss_scale"},
                                   {"initial_loss_scale", "initial_loss_scale"},
                                   {"min_loss_scale", "min_loss_scale"},
                                   {"max_loss_scale", "max_loss_scale"},
                                   {"steps_per_increase", "growth_steps"},
                                   {"overflow_tolerance", "overflow_tolerance"}}),
            cerebras_weights(golden));
    int64_t skips = 0;
    for (size_t step = 0; step < golden["expected"]["steps"].size(); ++step) {
      const Json& expected = golden["expected"]["steps"][step];
      const Verdict verdict = rig.step(gradients_of(golden["inputs"]["grads"][step]));
      check_weights(rig, expected["params"], golden["tolerance"]);
      skips += verdict.applied ? 0 : 1;
      const Json& scaler = expected["scaler"];
      CHECK(verdict.scaler.loss_scale == scaler["loss_scale"].get<double>());
      CHECK(verdict.scaler.steps_since_rescale == scaler.value("steps_since_rescale", 0));
      CHECK(verdict.scaler.overflows_since_rescale == scaler.value("overflows_since_rescale", 0));
      CHECK(skips == scaler.value("num_skipped_steps", 0));
    }
  }
}

/// A Muon kernel as ours: [its other axes, outputs, inputs].
at::Tensor in_our_layout(const Json& values, const Json& parameter) {
  at::Tensor theirs = tensor_of(values).view(parameter["shape"].get<Shape>());
  if (parameter["muon"].is_null()) {
    return theirs;
  }
  const auto inputs = parameter["muon"]["in_axes"].get<Shape>();
  Shape axes = parameter["muon"]["out_axes"].get<Shape>();
  axes.insert(axes.end(), inputs.begin(), inputs.end());
  const int64_t others = theirs.dim() - std::ssize(axes);
  for (int64_t axis = theirs.dim(); axis-- > 0;) {
    if (std::ranges::count(axes, axis) == 0) {
      axes.insert(axes.begin(), axis);
    }
  }
  return theirs.permute(axes).flatten(-std::ssize(inputs)).flatten(others, -2);
}

std::string maxtext_options(const Json& options) {
  const auto name = options["opt_type"].get<std::string>();
  std::string toml =
      std::format("[optimizer]\nname = '{}'\nweight_decay_on = 'all'\n", name) +
      lines_of(options, {{"learning_rate", "lr"}, {"gradient_clipping_threshold", "clip_norm"}});
  if (name != "sgd") {
    toml +=
        std::format("betas = [{}, {}]\n", options["adam_b1"].dump(), options["adam_b2"].dump()) +
        lines_of(options,
                 {{"adam_eps", "eps"},
                  {"adam_eps_root", "eps_root"},
                  {"adam_weight_decay", name == "muon" ? "adam_weight_decay" : "weight_decay"}});
  }
  if (name == "muon") {
    toml += lines_of(options, {{"muon_beta", "momentum"},
                               {"muon_weight_decay", "weight_decay"},
                               {"muon_consistent_rms", "consistent_rms"}});
  }
  toml += options["mu_dtype"] == "bfloat16" ? "first_moment_dtype = 'bf16'\n" : "";
  return options["schedule"] == "constant"
             ? toml + steady
             : toml + "[scheduler]\n" +
                   lines_of(options, {{"learning_rate_schedule_steps", "steps"},
                                      {"warmup_steps_fraction", "warmup_fraction"},
                                      {"cosine_learning_rate_final_fraction", "final_fraction"}}) +
                   "after = 'zero'\n";
}

TEST_CASE("MaxText's optimizers") {
  const Json cases = cases_of("maxtext/optimizers.json");
  REQUIRE(cases.size() == 15);
  for (const Json& golden : cases) {
    INFO(golden["name"].dump());
    const Json& expected = golden["expected"];
    std::map<std::string, Json> parameters;
    std::map<std::string, Weight> weights;
    for (const Json& parameter : golden["inputs"]["params"]) {
      const auto name = parameter["name"].get<std::string>();
      parameters[name] = parameter;
      weights[name] = {in_our_layout(parameter["values"], parameter),
                       parameter["muon"].is_null() ? Role::embedding : Role::attention};
    }
    Rig rig(maxtext_options(golden["options"]), weights);
    for (size_t step = 0; step < expected["params"].size(); ++step) {
      NamedTensors gradients;
      for (const auto& [name, parameter] : parameters) {
        gradients[name] = in_our_layout(golden["inputs"]["grads"][step][name], parameter);
      }
      CHECK(rig.step(gradients).gradient_norm ==
            doctest::Approx(expected["raw_grad_norm"][step].get<double>()).epsilon(1e-5));
      for (const auto& [name, parameter] : parameters) {
        check_near(rig.state().at("model/" + name),
                   in_our_layout(expected["params"][step][name], parameter), 0, golden["atol"]);
      }
    }
  }
}

const std::vector<std::string> all_names{
    "adadelta", "adafactor", "adagrad", "adam",  "adam_pax", "adamax",  "adamw", "asgd",
    "lamb",     "lion",      "muon",    "nadam", "radam",    "rmsprop", "rprop", "sgd"};

TEST_CASE("an update that is skipped on the device leaves no trace, even as the first") {
  seed_tensors(1);
  const std::map<std::string, Weight> weights{{"matrix", {at::randn({5, 3})}},
                                              {"norm", {at::randn({3}), Role::norm}}};
  const NamedTensors sound{{"matrix", at::randn({5, 3})}, {"norm", at::randn({3})}};
  const NamedTensors broken{{"matrix", sound.at("matrix").div(0)}};
  for (const std::string& name : all_names) {
    INFO(name);
    const std::string toml = std::format("optimizer.name = '{}'\n{}", name, steady);
    Rig calm(toml, weights);
    Rig troubled(toml, weights);
    for (int step = 0; step < 2; ++step) {
      CHECK_FALSE(troubled.step(broken).applied);
      troubled.step(sound);
      calm.step(sound);
    }
    check_close(troubled.state(), calm.state(), 0);
  }
}

TEST_CASE("a tensor of many pieces is updated as its elements would be alone") {
  for (const char* name : {"nadam", "asgd", "rprop"}) {
    INFO(name);
    const std::string toml =
        std::format("optimizer = {{name = '{}', clip_norm = 0}}\n{}", name, steady);
    const int64_t size = (int64_t{at::get_num_threads()} << 15U) + 5;
    Rig large(toml, {{"weight", {at::ones({size})}}});
    Rig small(toml, {{"weight", {at::ones({1})}}});
    for (int step = 0; step < 3; ++step) {
      large.step({{"weight", at::ones({size})}});
      small.step({{"weight", at::ones({1})}});
    }
    check_near(large.state().at("model/weight"), small.state().at("model/weight").expand({size}),
               1e-6, 0);
  }
}

TEST_CASE("decay spares norms unless a group is for them, and follows its schedule") {
  const at::Tensor two = at::ones({1, 1}).mul(2);
  const auto after_a_step = [&](const std::string& name, const std::string& more) {
    Rig rig(std::format("[optimizer]\nname = '{}'\nlr = 0.5\nweight_decay = 0.5\n{}{}", name,
                        steady, more),
            {{"norm", {two, Role::norm}}, {"matrix", {two}}, {"table", {two, Role::embedding}}});
    rig.step({});
    std::vector<double> weights;
    for (const char* path : {"model/norm", "model/matrix", "model/table"}) {
      weights.push_back(rig.state().at(path).item<double>());
    }
    return weights;
  };
  for (const char* name : {"adamw", "sgd", "lion", "muon"}) {
    INFO(std::string(name));
    CHECK(after_a_step(name, "") == std::vector{2.0, 1.5, 1.5});
    CHECK(after_a_step(name, "[[optimizer.group]]\nrole = 'norm'\nweight_decay = 1") ==
          std::vector{1.0, 1.5, 1.5});
    CHECK(after_a_step(name, "[scheduler.weight_decay]\nname = 'constant'\nstart = 0.25") ==
          std::vector{2.0, 1.75, 1.75});
  }
}

TEST_CASE("D5 options that contradict each other, or would have no effect, are refused") {
  const auto refusal_for = [](const std::string& toml) {
    return refusal_of(
        [&] { const Rig rig("[optimizer]\n" + toml, {{"vector", {at::ones({2})}}}); });
  };
  check_mentions(refusal_for("name = 'sgd'\nnesterov = true"), {"optimizer.nesterov", "momentum"});
  check_mentions(refusal_for("name = 'sgd'\ndampening = 0.5"), {"optimizer.dampening", "momentum"});
  check_mentions(refusal_for("name = 'rprop'\netas = [1.2, 0.5]"), {"optimizer.etas", "above 1"});
  check_mentions(refusal_for("name = 'rprop'\n[scheduler.weight_decay]\nname = 'linear'"),
                 {"scheduler.weight_decay", "no weight decay"});
  check_mentions(refusal_for("name = 'muon'"), {"vector", "orthogonalize = false"});
}

}  // namespace
}  // namespace trainer::testing
