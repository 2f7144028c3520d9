#include <cmath>
#include <format>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include <trainer/api/scheduler.h>

#include "configured.h"
#include "messages.h"

namespace trainer::testing {
namespace {

class Started : public Loaded<Scheduler> {
 public:
  Started(std::string_view name, std::string_view toml, int64_t run_steps) : Loaded(name, toml) {
    (*this)->start({.run_steps = run_steps});
  }
};

TEST_CASE("cosine gives MaxText's rates") {
  const auto golden = nlohmann::json::parse(std::ifstream(fixture("maxtext/lr_schedule.json")));
  REQUIRE(golden.at("cases").size() == 10);
  for (const auto& example : golden.at("cases")) {
    INFO(example.at("name").get<std::string>());
    const auto& options = example.at("options");
    std::string toml = std::format("after = 'zero'\nwarmup_fraction = {}\nfinal_fraction = {}\n",
                                   options.at("warmup_steps_fraction").get<double>(),
                                   options.at("cosine_learning_rate_final_fraction").get<double>());
    // In MaxText, either length takes the other's if it is -1.
    const int64_t schedule_steps = options.at("learning_rate_schedule_steps");
    const int64_t run_steps = options.at("steps");
    if (schedule_steps != -1) {
      toml += std::format("steps = {}", schedule_steps);
    }
    const Started cosine("cosine", toml, run_steps == -1 ? schedule_steps : run_steps);

    const double peak = options.at("learning_rate");
    const auto& steps = example.at("inputs").at("steps");
    for (size_t i = 0; i < steps.size(); ++i) {
      const double expected = example.at("expected").at("learning_rate").at(i);
      CHECK(std::abs(cosine->value(steps[i], peak) - expected) <=
            golden.at("atol_over_peak").get<double>() * peak);
    }
  }
}

TEST_CASE("by default cosine warms up for a tenth of the run, falls to a tenth and stays there") {
  Started cosine("cosine", "", 200);
  CHECK(cosine->value(0, 2) == 0);
  CHECK(cosine->value(10, 2) == 1);
  CHECK(cosine->value(20, 2) == 2);
  CHECK(cosine->value(110, 2) == doctest::Approx(1.1));
  CHECK(cosine->value(200, 2) == 0.2);
  CHECK(cosine->value(5000, 2) == 0.2);
  CHECK(cosine.options().integer("steps") == 200);
  CHECK(cosine.options().real("warmup_fraction") == 0.1);
}

TEST_CASE("a run shorter than its warm-up ends on the way up") {
  const Started cosine("cosine", "warmup_steps = 100", 20);
  CHECK(cosine->value(19, 1) == 0.19);
}

TEST_CASE("cosine rises to its peak, then falls, and never passes its floor") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t steps = 1 + (random() % 100);
    const int64_t warmup = random() % steps;
    const double floor = static_cast<double>(random() % 11) / 10;
    const std::string toml = std::format("warmup_steps = {}\nfinal_fraction = {}", warmup, floor);
    INFO(toml);
    const Started cosine("cosine", toml, steps);
    CHECK(cosine->value(warmup, 1) == 1);
    for (int64_t applied = 1; applied < steps + 3; ++applied) {
      const double rate = cosine->value(applied, 1);
      const double before = cosine->value(applied - 1, 1);
      CHECK((applied <= warmup ? rate > before : rate <= before && rate >= floor));
    }
  }
}

TEST_CASE("constant is the optimizer's rate, after a warm-up only if one is asked for") {
  const Started plain("constant", "", 100);
  CHECK(plain->value(0, 3e-4) == 3e-4);
  CHECK(plain->value(1'000'000, 3e-4) == 3e-4);
  for (const char* toml : {"warmup_steps = 4", "warmup_fraction = 0.04"}) {
    const Started warmed("constant", toml, 100);
    CHECK(warmed->value(0, 2) == 0);
    CHECK(warmed->value(3, 2) == 1.5);
    CHECK(warmed->value(4, 2) == 2);
    CHECK(warmed->value(500, 2) == 2);
  }
}

TEST_CASE("options that contradict each other or are out of range are refused") {
  const auto refusal_for = [](const char* name, const char* toml) {
    return refusal_of([&] { const Started scheduler(name, toml, 10); });
  };
  for (const char* name : {"cosine", "constant"}) {
    check_mentions(refusal_for(name, "warmup_steps = 1\nwarmup_fraction = 0.1"),
                   {"warmup_steps", "warmup_fraction", "only one"});
    check_mentions(refusal_for(name, "warmup_fraction = 10"), {"at most 1"});
  }
  check_mentions(refusal_for("cosine", "steps = 0"), {"at least 1"});
  check_mentions(refusal_for("cosine", "after = 'stop'"), {"hold, zero"});
  check_mentions(refusal_for("linear", "end = 1\nfinal_fraction = 1"), {"only one"});
  check_mentions(refusal_for("constant", "after = 'zero'"), {"no end"});
  check_mentions(refusal_for("step", "factor = 0.5"), {"scheduler.period", "needs it"});
  check_mentions(refusal_for("piecewise", "values = [1, 2, 3]\nmilestones = [4, 4]"),
                 {"must be increasing"});
  check_mentions(refusal_for("piecewise", "values = [1]\nmilestones = [4]"), {"give 2"});
  check_mentions(refusal_for("cyclic", "factor = 0.5"), {"exp_range"});
}

using Values = std::vector<double>;

/// The first values of a run of 8 steps, in 64ths of the base.
Values values_of(const std::string& toml, int64_t count) {
  Configured configuration("[scheduler]\n" + toml);
  const auto scheduler = configuration->component(Kind::scheduler).create<Scheduler>();
  scheduler->start({.run_steps = 8});
  Values values;
  for (int64_t applied = 0; applied < count; ++applied) {
    values.push_back(std::round(scheduler->value(applied, 64) * 1e6) / 1e6);
  }
  return values;
}

TEST_CASE("past its end a schedule holds, stops, restarts, mirrors or stretches") {
  const std::string line = "name = 'linear'\nsteps = 2\nend = 16\nafter = ";
  CHECK(values_of(line + "'hold'", 6) == Values{64, 40, 16, 16, 16, 16});
  CHECK(values_of(line + "'zero'", 6) == Values{64, 40, 0, 0, 0, 0});
  CHECK(values_of(line + "'restart'", 6) == Values{64, 40, 64, 40, 64, 40});
  CHECK(values_of(line + "'mirror'", 6) == Values{64, 40, 16, 40, 64, 40});
  CHECK(values_of(line + "'stretch'", 6) == Values{64, 40, 40, 28, 32, 24});
  CHECK(values_of("name = 'one_cycle'\nend = 1", 12).back() == 1);
}

TEST_CASE("wsd warms up, holds and decays, and inverse_sqrt falls from the top of its warm-up") {
  const std::string wsd = "name = 'wsd'\nwarmup_steps = 2\nend = 0\n";
  CHECK(values_of(wsd + "decay_steps = 4", 9) == Values{0, 32, 64, 64, 64, 48, 32, 16, 0});
  CHECK(values_of(wsd + "decay_fraction = 0.5\nshape = 'sqrt'", 6).back() == 32);
  const Values roots = values_of("name = 'inverse_sqrt'\nwarmup_steps = 4", 17);
  CHECK(Values{roots[2], roots[4], roots[16]} == Values{32, 64, 32});
}

TEST_CASE("sequences and chains nest, and each phase counts from its own beginning") {
  const std::string nested = R"(
    [[scheduler.phase]]
      [[scheduler.phase.phase]]
        name = 'linear'
        start = 0
        end = 8
        steps = 2
      [[scheduler.phase.phase]]
        name = 'chain'
        phase = [{name = 'constant', steps = 2}, {name = 'multiplicative', start = 3, factor = 0.5}]
    [[scheduler.phase]]
      name = 'linear'
      end = 0
  )";
  CHECK(values_of(nested, 9) == Values{0, 4, 64, 32, 64, 48, 32, 16, 0});
  CHECK(values_of("milestones = [1]\n" + nested, 2) == Values{0, 64});

  const auto refusal_for = [](const std::string& toml) {
    return refusal_of([&] { values_of(toml, 1); });
  };
  check_mentions(refusal_for("phase = [{name = 'constant'}, {name = 'cosine'}]"),
                 {"scheduler.phase.0 has no end"});
  check_mentions(refusal_for("name = 'chain'"), {"no phases"});
  check_mentions(refusal_for("phase = [{steps = 3}]"), {"scheduler.phase.0", "needs a `name`"});
  check_mentions(refusal_for("phase = {name = 'cosine'}"), {"[[scheduler.phase]]"});
  check_mentions(refusal_for("phase = [{name = 'cosine', stepz = 3}]"),
                 {"scheduler.phase.0.steps?"});
}

TEST_CASE("in a chain, stating the default start of a phase changes nothing") {
  const auto chained = [](const std::string& phase) {
    return values_of("name = 'chain'\nphase = [{name = 'constant'}, {" + phase + "}]", 5);
  };
  CHECK(chained("name = 'linear', steps = 4, end = 32") == Values{64, 56, 48, 40, 32});
  CHECK(chained("name = 'linear', steps = 4, end = 32, start = 64") == Values{64, 56, 48, 40, 32});
  CHECK(chained("name = 'cyclic', up_steps = 2") ==
        chained("name = 'cyclic', up_steps = 2, start = 6.4"));
  CHECK(chained("name = 'sequence', phase = [{name = 'constant', start = 8}]") == Values(5, 64));
  check_mentions(refusal_of([&] { chained("name = 'linear', start = 0, end = 1"); }),
                 {"scheduler.phase.1 begins at 0"});
}

}  // namespace
}  // namespace trainer::testing
