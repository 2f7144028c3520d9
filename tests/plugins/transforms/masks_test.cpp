// Sparsity against what Cerebras' own made, and selective gradients.
#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>

#include <trainer/api/error.h>

#include "cerebras_cases.h"

namespace trainer::testing {
namespace {

std::string sparsity_table(const Json& options) {
  std::string toml = "[[transform]]\nname = 'sparsity'\n";
  for (const auto& [theirs, value] : options.items()) {
    const std::string key = theirs == "param_filter" ? "filter" : theirs;
    if (!value.is_object()) {
      toml += std::format("{} = {}\n", key, value.dump());
      continue;
    }
    for (const auto& [field, inner] : value.items()) {
      toml += std::format("{}.{} = {}\n", key, field, inner.dump());
    }
  }
  return toml;
}

at::Tensor mask_of(const Rig& rig, const std::string& parameter = "w") {
  for (const auto& [path, tensor] : rig.state()) {
    if (path.starts_with("transforms/") && path.ends_with('/' + parameter)) {
      return tensor;
    }
  }
  FAIL("no mask of ", parameter);
  return {};
}

int64_t kept_in(const Rig& rig, const std::string& parameter = "w") {
  return mask_of(rig, parameter).sum().item<int64_t>();
}

void check_masks(const Rig& rig, const Json& expected) {
  for (const auto& [name, values] : expected.items()) {
    INFO(name);
    CHECK(mask_of(rig, name).flatten().equal(tensor_of(values).ne(0)));
  }
  CHECK(std::ranges::count_if(rig.state(), [](const auto& array) {
          return array.first.starts_with("transforms/");
        }) == std::ssize(expected));
}

/// Their default filter goes by these names, and ours by the roles that they stand for.
std::map<std::string, Weight> weights_with_roles(const Json& golden) {
  std::map<std::string, Weight> weights = cerebras_weights(golden);
  for (const auto& [name, role] :
       {std::pair("embedding.weight", Role::embedding), std::pair("LayerNorm.weight", Role::norm),
        std::pair("lm_head.weight", Role::head)}) {
    if (weights.contains(name)) {
      weights.at(name).role = role;
    }
  }
  return weights;
}

void check_training(const Json& golden) {
  std::string toml =
      cerebras_optimizer(golden["optimizer"]["type"], golden["optimizer"]["options"]) +
      "clip_norm = 0\nweight_decay_on = 'all'\n" + steady;
  for (const Json& entry :
       golden["options"].is_array() ? golden["options"] : Json::array({golden["options"]})) {
    toml += sparsity_table(entry);
  }
  Rig rig(toml, weights_with_roles(golden));
  const Json& expected = golden["expected"];
  const bool only_counts = golden["kind"] == "train_counts";
  if (only_counts) {
    CHECK(kept_in(rig, "fc.weight") == expected["initial_kept"]["fc.weight"].get<int64_t>());
  } else {
    check_masks(rig, expected["initial_masks"]);
  }
  for (size_t step = 0; step < golden["inputs"]["grads"].size(); ++step) {
    INFO("step ", step);
    rig.step(gradients_of(golden["inputs"]["grads"][step]));
    if (only_counts) {
      CHECK(kept_in(rig, "fc.weight") == expected["kept"][step]["fc.weight"].get<int64_t>());
    } else {
      check_masks(rig, expected["steps"][step]["masks"]);
      check_weights(rig, expected["steps"][step]["params"], golden["tolerance"]);
    }
  }
  if (!only_counts) {
    check_optimizer_state(rig, golden);
  }
}

void check_init(const Json& golden) {
  Json options = golden["options"];
  options["param_filter"] = "w";
  const Json& inputs = golden["inputs"];
  const Rig rig(sparsity_table(options),
                {{"w", {tensor_of(inputs["values"]).view(inputs["shape"].get<Shape>())}}});
  check_masks(rig, {{"w", golden["expected"]["mask"]}});
}

void check_keep_counts(const Json& golden) {
  for (size_t index = 0; const Json& pair : golden["inputs"]["numel_sparsity"]) {
    INFO(pair.dump());
    const Rig rig(sparsity_table({{"algorithm", "set"}, {"sparsity", pair[1]}}),
                  {{"w", {at::ones({1, pair[0].get<int64_t>()})}}});
    CHECK(kept_in(rig) == golden["expected"]["kept"][index++].get<int64_t>());
  }
}

void check_value_schedule(const Json& golden) {
  Rig rig(sparsity_table(
              {{"algorithm", "gmp"}, {"add_summaries", true}, {"sparsity", golden["options"]}}),
          {{"w", {at::ones({2, 2})}}});
  for (const double value : golden["expected"]["values"]) {
    const double target = rig.transforms().summaries(solo_group()).at("sparsity/w*/target");
    CHECK(std::abs(target - std::min(value, 1.0)) <= 2e-7 + (1e-5 * value));
    rig.step({});
  }
}

void check_update_schedule(const Json& golden) {
  const Json rising{{"type", "linear"}, {"init", 0.1}, {"slope", 0.02}};
  Rig rig(
      sparsity_table({{"algorithm", "gmp"}, {"sparsity", rising}, {"update", golden["options"]}}),
      {{"w", {at::randn({10, 20})}}});
  Json changes = Json::array();
  int64_t kept = 200;
  for (int update = 0; update < golden["inputs"]["steps"].get<int>(); ++update) {
    if (std::exchange(kept, kept_in(rig)) != kept_in(rig)) {
      changes.push_back(update);
    }
    rig.step({});
  }
  CHECK(changes.dump() == golden["expected"]["update_steps"].dump());
}

TEST_CASE("Cerebras' sparsity") {
  const std::map<std::string, void (*)(const Json&)> checks{
      {"train", check_training},
      {"train_counts", check_training},
      {"init", check_init},
      {"keep_count", check_keep_counts},
      {"value_schedule", check_value_schedule},
      {"update_schedule", check_update_schedule}};
  const Json cases = cases_of("modelzoo/sparsity.json");
  REQUIRE(cases.size() == 24);
  for (const Json& golden : cases) {
    INFO(golden["name"].dump());
    checks.at(golden["kind"])(golden);
  }
}

TEST_CASE("pruned weights and their state are exactly zero under any optimizer") {
  seed_tensors(1);
  for (const std::string optimizer :
       {"adamw", "muon", "rprop", "adafactor", "lion", "lamb", "asgd"}) {
    INFO(optimizer);
    Rig rig(
        std::format("[optimizer]\nname = '{}'\n", optimizer) + steady +
            sparsity_table(
                {{"algorithm", "gmp"}, {"sparsity", {0.5, 0.5}}, {"update", {{"steps", {10}}}}}),
        {{"w", {at::randn({8, 8})}}});
    for (int step = 1; step <= 30; ++step) {
      const at::Tensor pruned = ~mask_of(rig);
      CHECK(rig.step({{"w", at::randn({8, 8}).masked_fill(pruned, NAN)}}).applied);
      CHECK(kept_in(rig) == (step < 10 ? 64 : 32));
      for (const auto& [path, tensor] : rig.state()) {
        CHECK((tensor.dim() < 2 || tensor.numel() < 64 ||
               !tensor.masked_select(~mask_of(rig)).any().item<bool>()));
      }
    }
  }
}

TEST_CASE("a pattern keeps N of each M, through every update") {
  seed_tensors(2);
  for (const std::string algorithm : {"static", "gmp", "set", "rigl"}) {
    INFO(algorithm);
    const at::Tensor weight = at::randn({6, 24});
    Rig rig(steady + sparsity_table(
                         {{"algorithm", algorithm}, {"pattern", "3:8"}, {"init_method", "topk"}}),
            {{"w", {weight}}});
    const at::Tensor first = mask_of(rig);
    const at::Tensor sizes = weight.abs().view({-1, 8});
    CHECK(first.view({-1, 8}).equal(sizes.ge(std::get<0>(sizes.topk(3)).slice(1, 2))));
    for (int step = 0; step < 3; ++step) {
      rig.step({{"w", at::randn({6, 24})}});
      CHECK(mask_of(rig).view({-1, 8}).sum(1).eq(3).all().item<bool>());
    }
    CHECK(mask_of(rig).equal(first) == (algorithm == "static" || algorithm == "gmp"));
  }
}

TEST_CASE(
    "equal scores go to the first, and a list of drop fractions begins with the first change") {
  Rig rig("[optimizer]\nlr = 0\n" + sparsity_table({{"algorithm", "rigl"},
                                                    {"sparsity", 0.5},
                                                    {"init_method", "topk"},
                                                    {"drop_fraction", {0, 1}}}),
          {{"w", {at::ones({2, 4})}}});
  for (const bool keeps_first_row : {true, true, false}) {
    CHECK(mask_of(rig).sum(1).equal(
        tensor_of({keeps_first_row ? 4 : 0, keeps_first_row ? 0 : 4}).to(at::kLong)));
    rig.step({{"w", at::arange(8)}});
  }
}

TEST_CASE("selective gradients train the outliers as if the rest were not there") {
  seed_tensors(3);
  const at::Tensor weight = at::randn({40, 6});
  const at::Tensor sizes = weight.abs().to(at::kDouble);
  const at::Tensor outliers =
      sizes.ge(2.25 * ((sizes - sizes.mean(0)).square().sum(0) / 39).sqrt());
  for (const std::string optimizer : {"adamw", "lamb"}) {
    INFO(optimizer);
    const std::string toml =
        std::format("[optimizer]\nname = '{}'\nlr = 0.1\nweight_decay = 0.5\n", optimizer) + steady;
    Rig selective(toml + "[[transform]]\nname = 'selective_grad'",
                  {{"w", {weight}}, {"row", {at::randn({1, 6})}}});
    Rig alone(toml, {{"w", {weight * outliers}}});
    CHECK(mask_of(selective).equal(outliers));
    CHECK(kept_in(selective, "row") == 0);
    for (int step = 0; step < 4; ++step) {
      const at::Tensor gradient = at::randn({40, 6});
      CHECK(selective.step({{"w", gradient}}).gradient_norm ==
            alone.step({{"w", gradient * outliers}}).gradient_norm);
      CHECK(selective.state().at("model/w").equal(
          alone.state().at("model/w").where(outliers, weight)));
    }
  }
}

TEST_CASE("sparsity's options are refused with their cause") {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"", "needs `sparsity`"},
      {"sparsity = 1", "one number below 1"},
      {"sparsity = [0.1, 0.2]", "one number below 1"},
      {"sparsity = []", "at least one value"},
      {"sparsity = 0.5\nalgorithm = 'GMP'", "gmp needs a schedule"},
      {"sparsity = 0.5\nupdate.freq = 2", "no effect on the algorithm static"},
      {"sparsity = 0.5\nalgorithm = 'set'\nupdate.start = 2", "needs update.freq"},
      {"sparsity = 0.5\nalgorithm = 'set'\nbalance_in_groups = 2",
       "no effect on the algorithm set"},
      {"sparsity = 0.5\nalgorithm = 'rigl'\nbalance_out_groups = 3",
       "does not divide the rows of w"},
      {"sparsity = {type = 'linear', init = 0}\nalgorithm = 'gmp'", "needs sparsity.slope"},
      {"sparsity = {type = 'constant', value = 0, beta = 1}", "has no use for it"},
      {"pattern = '4:2'", "expected N:M"},
      {"pattern = '2:4'", "does not divide the columns"},
      {"pattern = '1:2'\nsparsity = 0.5", "leave out one of the two"},
      {"sparsity = 0.5\nfilter = 'v'", "the nearest that does is 'w'"},
      {"sparsity = 0.5\n[[transform]]\nname = 'sparsity'\nsparsity = 0.1", "would have no effect"}};
  for (const auto& mistake : mistakes) {
    CHECK_THROWS_WITH_AS(
        Rig("[[transform]]\nname = 'sparsity'\n" + mistake.first, {{"w", {at::ones({4, 6})}}}),
        doctest::Contains(mistake.second.c_str()), Refusal);
  }
}

}  // namespace
}  // namespace trainer::testing
