// When to save and what to keep, against what Orbax's CheckpointManager did.
#include <nlohmann/json.hpp>

#include "toy_checkpointer.h"

namespace trainer::sdk {
namespace {

using namespace testing;
using nlohmann::json;
using Steps = std::vector<int64_t>;

/// One of Orbax's managers in our options.
struct Translation {
  explicit Translation(const json& options) {
    add_save_policy(options.value("save_decision_policy", default_save_policy(options)));
    if (options.contains("preservation_policy")) {
      add_preservation(options["preservation_policy"]);
    } else {
      add_default_preservation(options);
    }
    settings["at_steps"] = listed;
  }

  static json default_save_policy(const json& options) {
    return {{"type", "Any"},
            {"policies",
             {{{"type", "FixedInterval"}, {"interval", options.value("save_interval_steps", 1)}},
              {{"type", "SpecificSteps"}, {"steps", options.value("save_on_steps", Steps())}},
              {{"type", "Preemption"}},
              {{"type", "InitialSave"}}}}};
  }

  void add_save_policy(const json& policy) {
    const std::string type = policy["type"];
    if (type == "Any") {
      std::ranges::for_each(policy["policies"], [&](const json& one) { add_save_policy(one); });
    } else if (type == "FixedInterval") {
      settings["every"] = policy["interval"].get<int64_t>();
      listed.emplace_back(0);  // Our `every` passes over it.
    } else if (type == "SpecificSteps") {
      std::ranges::copy(policy["steps"].get<Steps>(), std::back_inserter(listed));
    } else if (type == "Continuous") {
      settings["every_seconds"] = policy["minimum_interval_secs"].get<double>();
    }
    settings["initial"] =
        settings["initial"].boolean() || type == "InitialSave" || type == "Continuous";
    hears_preemption = hears_preemption || type == "Preemption";
  }

  void add_preservation(const json& policy) {
    const std::string type = policy["type"];
    if (type == "Any") {
      std::ranges::for_each(policy["policies"], [&](const json& one) { add_preservation(one); });
    } else if (type == "PreserveAll" || type == "LatestN") {
      latest =
          policy.value("n", json()).is_null() ? std::nullopt : std::optional<int64_t>(policy["n"]);
    } else if (type == "EveryNSeconds") {
      settings["keep_every_seconds"] = policy["interval_secs"].get<double>();
    } else if (type == "LatestDuration") {
      settings["keep_within_seconds"] = policy["duration_secs"].get<double>();
    } else if (type == "CustomSteps") {
      const Steps steps = policy["steps"];
      settings["keep_steps"] = Value::List(steps.begin(), steps.end());
    } else {
      settings["keep_every"] = policy.at("interval_steps").get<int64_t>();
      settings["keep_every_rule"] = type == "EveryNStepsClosest"           ? "nearest"
                                    : policy.value("exact_interval", true) ? "multiple"
                                                                           : "spaced";
      if (policy.contains("max_to_keep")) {
        settings["keep_every_count"] = policy["max_to_keep"].get<int64_t>();
      }
    }
  }

  void add_default_preservation(const json& options) {
    if (options.contains("keep_period")) {
      settings["keep_every"] = options["keep_period"].get<int64_t>();
    }
    if (options.contains("keep_time_interval_secs")) {
      settings["keep_every_seconds"] = options["keep_time_interval_secs"].get<double>();
    }
    if (options.contains("best_mode")) {
      settings["keep_best"] = options["max_to_keep"].get<int64_t>();
      settings["keep_best_mode"] = options["best_mode"].get<std::string>();
      keeps_unmeasured = options.value("keep_checkpoints_without_metrics", true);
    } else {
      add_preservation({{"type", "LatestN"}, {"n", options.value("max_to_keep", json())}});
    }
  }

  std::map<std::string, Value> settings{
      {"every", 0}, {"initial", false}, {"async", false}, {"milestones", false}, {"keep_best", 0}};
  Value::List listed;
  // What no option can say: our runs always save on preemption, keep the newest step, and keep no
  // step as one of the best that has no metric.
  bool hears_preemption = false;
  std::optional<int64_t> latest = 0;
  bool keeps_unmeasured = false;
};

struct Replay : ToyCheckpointer {
  explicit Replay(const json& orbax_options) : manager(orbax_options) {
    manager.settings["keep"] = manager.latest > 0 ? Value(*manager.latest) : Value("all");
  }

  std::string offer(const json& event) {
    const int64_t step = event["step"];
    const double now = ToyRun::began + event.value("time", 0.0);
    // A new process reads the time of the last commit from the disk, so that a period is exact.
    if (!run || event.contains("time") || event.value("reopen", false)) {
      launch(manager.settings, kept.empty() ? std::nullopt : std::optional(on_disk().back()));
    }
    const bool preempted = event.value("preempted", false) && manager.hears_preemption;
    if (!event.value("force", false) && !due({.step = step, .now = now, .preempted = preempted})) {
      return "skipped";
    }
    while_writing = [&](const StateTree&) {
      scratch.write(folder / ("s" + std::to_string(step) + ".tmp/time"), std::to_string(now));
    };
    if (const std::string failure = run->save_at(step).failure; !failure.empty()) {
      return failure.find("exists already") != std::string::npos ? "error_exists" : failure;
    }
    kept.push_back({step, now});
    if (event.contains("metric")) {
      kept.back().metric = event["metric"];
    }
    const Steps expired = retention().expired(kept);
    std::erase_if(kept, [&](const auto& one) { return std::ranges::count(expired, one.step) > 0; });
    return "saved";
  }

  Retention retention() const {
    Retention rules = Retention::from(*options);
    rules.latest = manager.latest;
    if (rules.best) {
      rules.best->keeps_unmeasured = manager.keeps_unmeasured;
    }
    return rules;
  }

  Steps on_disk() const {
    Steps steps;
    for (const StoredCheckpoint& stored : checkpointer->list(scratch.path(), "")) {
      steps.push_back(stored.step);
    }
    return steps;
  }

  Translation manager;
  std::vector<Retention::Checkpoint> kept;
};

TEST_CASE("the best of an accuracy or a reward is the highest, also on a named validation set") {
  const auto ranks_highest_first = [](const char* metric) {
    Options options("checkpoint");
    Retention::declare_options(options);
    options.set("keep_best_by", metric, "the test");
    return Retention::ranking_in(options).highest;
  };
  for (const char* metric : {"accuracy", "accuracy.wiki", "reward.sums", "piqa/acc_norm"}) {
    CHECK_MESSAGE(ranks_highest_first(metric), metric);
  }
  CHECK_FALSE(ranks_highest_first("loss"));
  CHECK_FALSE(ranks_highest_first("loss.accuracy"));
}

TEST_CASE("each of Orbax's cases saves and keeps the same steps") {
  const json cases = json::parse(contents_of(fixture("maxtext/retention.json")))["cases"];
  CHECK(cases.size() == 25);
  for (const json& one : cases) {
    INFO(one["name"].get<std::string>());
    Replay replay(one["options"]);
    const json& events = one["inputs"]["events"];
    for (size_t index = 0; index < events.size(); ++index) {
      CAPTURE(index);
      CHECK(replay.offer(events[index]) == one["expected"]["result"][index].get<std::string>());
      const Steps expected = one["expected"]["on_disk"][index];
      Steps kept;
      std::ranges::transform(replay.kept, std::back_inserter(kept), &Retention::Checkpoint::step);
      CHECK(json(kept).dump() == json(expected).dump());
      if (replay.manager.latest != 0) {
        CHECK(json(replay.on_disk()).dump() == json(expected).dump());
      }
    }
  }
}

TEST_CASE_FIXTURE(ToyCheckpointer, "the best are remembered over a restart, and the newest stays") {
  const std::map<int64_t, std::string> losses{{1, "3"}, {2, "1"}, {3, ""}, {4, "2"}, {5, "9"}};
  std::optional<int64_t> latest;
  for (const auto& entry : losses) {
    while_writing = [&](const StateTree&) {
      scratch.write(folder / ("s" + std::to_string(entry.first) + ".tmp/loss"), entry.second);
    };
    launch({{"keep", 1}, {"keep_best", 2}}, latest).save_at(entry.first);
    latest = entry.first;
  }
  CHECK(names_in(folder) == "s2 s4 s5");
}

TEST_CASE_FIXTURE(ToyCheckpointer, "an option that qualifies a rule is refused without the rule") {
  CHECK(message_of<Refusal>([&] { launch({{"keep_best_by", "accuracy"}, {"keep_best", 0}}); }) ==
        containing("no effect without checkpoint.keep_best"));
  CHECK(message_of<Refusal>([&] { launch({{"keep_every_count", 2}}); }) ==
        containing("no effect without checkpoint.keep_every"));
}

}  // namespace
}  // namespace trainer::sdk
