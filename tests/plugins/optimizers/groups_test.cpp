// Which parameter gets which rate and decay: groups, tags, and the values of Cerebras' schedulers.
#include "update_rig.h"

namespace trainer::testing {
namespace {

struct Translation {
  std::string_view name;
  std::map<std::string, std::string> own_options;
};

const std::map<std::string, Translation, std::less<>> translations{
    {"Constant", {"constant"}},
    {"Polynomial", {"polynomial"}},
    {"Linear", {"linear"}},
    {"CosineDecay", {"cosine"}},
    {"Exponential", {"exponential", {{"total_iters", "period"}}}},
    {"InverseExponentialTimeDecay", {"inverse_time", {{"total_iters", "period"}}}},
    {"InverseSquareRootDecay", {"inverse_sqrt"}},
    {"PiecewiseConstant", {"piecewise"}},
    {"MultiStep", {"multi_step"}},
    {"Step", {"step"}},
    {"Multiplicative", {"multiplicative"}},
    {"CosineAnnealing", {"cosine_annealing"}},
    {"CosineAnnealingWarmRestarts", {"cosine_restarts"}},
    {"Cyclic", {"cyclic"}},
    {"OneCycle", {"one_cycle"}},
    {"Sequential", {"sequence"}},
    {"Chained", {"chain"}}};

const std::map<std::string, std::vector<std::string>> their_names{
    {"start",
     {"learning_rate", "val", "initial_learning_rate", "initial_val", "base_lr", "base_val"}},
    {"end", {"end_learning_rate", "end_val", "eta_min"}},
    {"peak", {"max_lr", "max_val"}},
    {"steps", {"total_iters", "T_max", "T_0", "total_steps"}},
    {"factor", {"decay_rate", "gamma", "coefficient", "scale"}},
    {"values", {"learning_rates", "vals"}},
    {"period", {"step_size"}},
    {"power", {"step_exponent"}},
    {"flat_steps", {"warmup_steps"}},
    {"up_steps", {"step_size_up"}},
    {"down_steps", {"step_size_down"}},
    {"up_fraction", {"pct_start"}},
    {"shape", {"anneal_strategy"}},
    {"tags", {"param_group_tags"}}};

/// The lines below the header of the table `path`.
std::string translate(const Json& scheduler, const std::string& path) {
  if (scheduler.contains("scheduler")) {
    return translate(scheduler["scheduler"], path);  // The groups' scales always apply.
  }
  auto type = scheduler["type"].get<std::string>();
  type.resize(type.size() - (type.ends_with("LR") || type.ends_with("WD") ? 2 : 0));
  const Translation& translation = translations.at(type);
  std::string toml = std::format("name = '{}'\n", translation.name);
  for (const auto& [theirs, value] : scheduler["options"].items()) {
    std::string ours = theirs;
    for (const auto& [name, aliases] : their_names) {
      ours = std::ranges::count(aliases, theirs) > 0 ? name : ours;
    }
    ours = translation.own_options.contains(theirs) ? translation.own_options.at(theirs) : ours;
    if (ours == "final_div_factor") {
      toml += std::format("final_fraction = {}\n", 1 / value.get<double>());
    } else if (ours != "milestones" || type != "Sequential") {  // Those follow from the steps.
      toml += std::format("{} = {}\n", ours, value.dump());
    }
  }
  for (const Json& phase : scheduler.value("schedulers", Json::array())) {
    toml += std::format("[[{}.phase]]\n{}", path, translate(phase, path + ".phase"));
  }
  return toml;
}

TEST_CASE("Cerebras' schedulers") {
  const Json cases = cases_of("modelzoo/schedulers.json");
  REQUIRE(cases.size() == 45);
  for (const Json& golden : cases) {
    INFO(golden["name"].dump());
    const bool is_rate = golden["inputs"]["key"] == "lr";
    const std::string path = is_rate ? "scheduler" : "scheduler.weight_decay";
    std::string toml = std::format("[{}]\n{}", path, translate(golden["scheduler"], path));
    std::map<std::string, Weight> weights;
    for (const Json& group : golden["inputs"]["groups"]) {
      const std::string name = std::to_string(weights.size());
      weights[name] = {at::ones({1})};
      toml += std::format("[[optimizer.group]]\nfilter = '{}'\n", name);
      for (const auto& [key, value] : group.items()) {
        toml += std::format("{} = {}\n", key == "adjust_learning_rate" ? "lr_scale" : key,
                            value.dump());
      }
    }
    const Rig rig(toml, weights);
    for (int64_t applied = 0; const Json& values : golden["expected"]["values"]) {
      const std::vector<double> ours = rig.updater().schedule(applied++);
      for (size_t group = 0; group < values.size(); ++group) {
        const double expected = values[group];
        CHECK(std::abs(ours.at((is_rate ? 1 : 2) + (2 * group)) - expected) <=
              golden["tolerance"]["atol"].get<double>() +
                  (golden["tolerance"]["rtol"].get<double>() * expected));
      }
    }
  }
}

/// How far one step of SGD at rate 1 moves each weight, whose gradient is 1.
std::vector<double> moves(const std::string& tables) {
  const at::Tensor one = at::ones({1});
  const std::map<std::string, Weight> weights{{"embed.weight", {one, Role::embedding}},
                                              {"layers.1.q_proj.bias", {one, Role::bias}},
                                              {"layers.1.q_proj.weight", {one, Role::attention}},
                                              {"layers.10.q_proj.weight", {one, Role::attention}}};
  Rig rig(
      "[optimizer]\nname = 'sgd'\nlr = 1\nclip_norm = 0\n[scheduler]\nname = 'constant'\n" + tables,
      weights);
  NamedTensors gradients;
  for (const auto& [name, weight] : weights) {
    gradients[name] = one;
  }
  rig.step(gradients);
  std::vector<double> distances;
  distances.reserve(weights.size());
  for (const auto& [name, weight] : weights) {
    distances.push_back(1 - rig.state().at("model/" + name).item<double>());
  }
  return distances;
}

const std::string group = "[[optimizer.group]]\n";

TEST_CASE("a group takes whole parts of names and roles, and the later group wins") {
  using Moves = std::vector<double>;
  CHECK(moves(group + "filter = 'layers.1'\nlr_scale = 2") == Moves{1, 2, 2, 1});
  CHECK(moves(group + "filter = ['q_proj.weight', 'e*d']\nlr = 3") == Moves{3, 1, 3, 3});
  CHECK(moves(group + "filter = 'layers.1'\nrole = 'bias'\nfrozen = true") == Moves{1, 0, 1, 1});
  CHECK(moves(group + "filter = '*'\nfrozen = true\nlr = 2\n" + group +
              "role = 'attention'\nfrozen = false\nlr_scale = 4") == Moves{0, 0, 8, 8});
  CHECK(moves(group + "role = 'bias'\ntags = 'a'\n" + group + "filter = 'layers.1'\ntags = 'b'\n" +
              "[[scheduler.extra]]\nname = 'constant'\nstart = 5\ntags = ['b', 'untagged']\n" +
              "[[scheduler.extra]]\nname = 'constant'\nstart = 7\ntags = 'a'") ==
        Moves{5, 7, 5, 5});
}

TEST_CASE("norms and biases decay by an entry for them alone, however the rest is grouped") {
  using Moves = std::vector<double>;
  const std::string layer = group + "filter = 'layers.1'\nweight_decay = 2\n";
  const std::string biases = group + "role = 'bias'\n";
  CHECK(moves(layer) == Moves{1, 1, 3, 1});
  CHECK(moves(layer + biases + "tags = 'a'") == Moves{1, 1, 3, 1});
  CHECK(moves(biases + "weight_decay = 2") == Moves{1, 3, 1, 1});
  CHECK(moves(biases + "weight_decay = 2\nweight_decay_on = 'matrices'") == Moves{1, 1, 1, 1});
}

TEST_CASE("a rate or a schedule that can have no effect gets a warning") {
  const auto warnings = [](const std::string& tables) {
    const CapturedLog log;
    moves(tables);
    return log.text();
  };
  const std::string own_rate = group + "role = 'bias'\nlr = 3\ntags = 'a'\n";
  const std::string extra = "[[scheduler.extra]]\nname = 'constant'\ntags = 'a'\n";
  CHECK(warnings(own_rate + extra).find("no effect") == std::string::npos);
  check_mentions(warnings(own_rate + extra + "start = 5"), {"the learning rate 3", "lr_scale"});
  check_mentions(warnings("[scheduler.weight_decay]\nname = 'linear'"), {"decay has no effect"});
  check_mentions(warnings(own_rate + extra + "start = 5\ndrives = 'weight_decay'"),
                 {"decay has no effect"});
}

TEST_CASE("groups and tags that match nothing are refused") {
  const auto refusal_for = [](const std::string& tables) {
    return refusal_of([&] { moves(tables); });
  };
  check_mentions(refusal_for(group + "filter = ['embed', 'q_prj.bias']"),
                 {"optimizer.group.0.filter", "'q_prj.bias'", "'q_proj.bias'"});
  check_mentions(refusal_for(group + "role = 'head'"), {"optimizer.group.0.role", "tied"});
  check_mentions(refusal_for(group + "lr = 2"), {"optimizer.group.0 needs"});
  check_mentions(refusal_for(group + "filter = '*'\nfrozen = true"), {"nothing to train"});
  check_mentions(refusal_for(group + "role = 'bias'\nnesterov = true"),
                 {"optimizer.group.0.nesterov", "test.toml:"});
  check_mentions(refusal_for("tags = 'a'"), {"scheduler.tags", "'a'", "untagged"});
  check_mentions(refusal_for("tags = ['untagged', 'untagged']"), {"twice"});
}

}  // namespace
}  // namespace trainer::testing
