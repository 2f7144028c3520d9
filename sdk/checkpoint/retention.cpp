#include <trainer/sdk/checkpoint/retention.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>

#include <trainer/sdk/checkpoint/save_policy.h>

namespace trainer::sdk {
namespace {

/// A named validation set's metric has the set's name after a dot.
bool is_better_higher(std::string_view field) {
  const std::string_view metric = field.substr(0, field.find('.'));
  return metric.ends_with("accuracy") || metric.find("/acc") != std::string_view::npos ||
         metric == "reward" || metric == "reward_margin";
}

using Checkpoints = std::span<const Retention::Checkpoint>;
using Steps = std::vector<int64_t>;

Steps last_of(Steps steps, std::optional<int64_t> count) {
  if (count && *count < std::ssize(steps)) {
    steps.erase(steps.begin(), steps.end() - *count);
  }
  return steps;
}

template <class Predicate>
Steps steps_where(Checkpoints checkpoints, Predicate chosen) {
  Steps steps;
  for (const Retention::Checkpoint& checkpoint : checkpoints) {
    if (chosen(checkpoint)) {
      steps.push_back(checkpoint.step);
    }
  }
  return steps;
}

template <class T>
Steps spaced(Checkpoints checkpoints, T Retention::Checkpoint::* field, T distance) {
  std::optional<T> last;
  return steps_where(checkpoints, [&](const Retention::Checkpoint& checkpoint) {
    const bool chosen = !last || checkpoint.*field - *last >= distance;
    last = chosen ? checkpoint.*field : last;
    return chosen;
  });
}

Steps nearest_to_multiples(Checkpoints checkpoints, int64_t period) {
  std::map<int64_t, int64_t> by_multiple;
  const auto multiple_for = [&](int64_t step) {
    const int64_t below = step / period;
    const int64_t rest = step % period;
    // A tie rounds to the even multiple.
    return (below + (rest + (below % 2) > period - rest ? 1 : 0)) * period;
  };
  for (const Retention::Checkpoint& checkpoint : checkpoints) {
    const int64_t multiple = multiple_for(checkpoint.step);
    int64_t& nearest = by_multiple.try_emplace(multiple, checkpoint.step).first->second;
    if (std::abs(checkpoint.step - multiple) <= std::abs(nearest - multiple)) {
      nearest = checkpoint.step;
    }
  }
  return steps_where(checkpoints, [&](const Retention::Checkpoint& checkpoint) {
    return &checkpoint == &checkpoints.back() ||
           by_multiple.at(multiple_for(checkpoint.step)) == checkpoint.step;
  });
}

Steps chosen_by(const Retention::Period& period, Checkpoints checkpoints) {
  using enum Retention::Period::Rule;
  if (period.rule == multiple) {
    return steps_where(checkpoints, [&](const Retention::Checkpoint& one) {
      return one.stands_for(one.step / period.steps * period.steps);
    });
  }
  return period.rule == nearest
             ? nearest_to_multiples(checkpoints, period.steps)
             : sdk::spaced(checkpoints, &Retention::Checkpoint::step, period.steps);
}

Steps chosen_by(const Retention::Best& best, Checkpoints checkpoints) {
  const bool are_few = std::ssize(checkpoints) <= best.count;
  std::vector<Retention::Checkpoint> ranked(checkpoints.begin(), checkpoints.end());
  std::erase_if(ranked, [](const auto& one) { return !one.metric; });
  std::ranges::stable_sort(
      ranked, {}, [&](const auto& one) { return best.highest ? *one.metric : -*one.metric; });
  Steps steps = last_of(steps_where(ranked, [](const auto&) { return true; }), best.count);
  for (const Retention::Checkpoint& checkpoint : checkpoints) {
    if (!checkpoint.metric && (are_few || (best.keeps_unmeasured && best.count > 0))) {
      steps.push_back(checkpoint.step);
    }
  }
  return steps;
}

Steps latest_of(Checkpoints checkpoints, std::optional<int64_t> count) {
  if (!count || *count == 0 || checkpoints.empty()) {
    return last_of(steps_where(checkpoints, [](const auto&) { return true; }), count);
  }
  Steps steps =
      last_of(steps_where(checkpoints, [](const auto& one) { return !one.is_interim; }), count);
  // Interim ones fill the places that are still free.
  const Steps interim =
      last_of(steps_where(checkpoints, [](const auto& one) { return one.is_interim; }),
              *count - std::ssize(steps));
  steps.insert(steps.end(), interim.begin(), interim.end());
  steps.push_back(checkpoints.back().step);
  return steps;
}

Steps on_either_side_of(int64_t step, Checkpoints checkpoints) {
  Steps steps =
      last_of(steps_where(checkpoints, [&](const auto& one) { return one.step <= step; }), 1);
  if (const auto next =
          std::ranges::upper_bound(checkpoints, step, {}, &Retention::Checkpoint::step);
      next != checkpoints.end()) {
    steps.push_back(next->step);
  }
  return steps;
}

void refuse_without(const Options& options, const char* needed,
                    std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (options.has(name) && !options.has(needed)) {
      options.refuse(name, "it has no effect without " + options.section() + '.' + needed);
    }
  }
}

}  // namespace

void Retention::declare_options(Options& options) {
  using enum OptionType;
  declare_rule(options, "keep", integer, "How many of the latest checkpoints to keep")
      .at_least(1)
      .words({"all"})
      .by_default(3)
      .in_summary();
  declare_rule(options, "keep_every", integer, "Also keep one checkpoint every N steps")
      .at_least(1);
  declare_rule(options, "keep_every_rule", choice,
               "Which one keep_every keeps: the one at a multiple of N, the first N steps after "
               "the last one kept, or the nearest to a multiple")
      .words({"multiple", "spaced", "nearest"})
      .by_default_from("multiple");
  declare_rule(options, "keep_every_count", integer,
               "Keep only the latest N of the keep_every checkpoints")
      .at_least(1);
  declare_rule(options, "keep_every_seconds", real, "Also keep one checkpoint every N seconds")
      .above(0);
  declare_rule(options, "keep_within_seconds", real,
               "Also keep all checkpoints from the last N seconds")
      .above(0);
  declare_rule(options, "keep_steps", integer, "Also save and keep these steps").list().at_least(0);
  declare_rule(options, "keep_best", integer,
               "Also save and keep the N checkpoints with the best validation results")
      .by_default_from("1 with eval.every, else 0")
      .at_least(0);
  declare_rule(options, "keep_best_by", string, "The evaluation metric that keep_best ranks by")
      .by_default_from("loss");
  declare_rule(options, "keep_best_mode", choice,
               "Whether the lowest or the highest value of that metric is best")
      .words({"min", "max"})
      .by_default_from("max for an accuracy or a reward, else min");
}

Retention Retention::from(const Options& options, bool evaluates) {
  refuse_without(options, "keep_every", {"keep_every_rule", "keep_every_count"});
  const auto integer = [&](const char* name) {
    return options.has(name) ? std::optional(options.integer(name)) : std::nullopt;
  };
  const auto real = [&](const char* name) {
    return options.has(name) ? std::optional(options.real(name)) : std::nullopt;
  };
  Retention retention{.latest = options.is("keep", "all") ? std::nullopt : integer("keep"),
                      .every_seconds = real("keep_every_seconds"),
                      .within_seconds = real("keep_within_seconds")};
  if (options.has("keep_every")) {
    retention.period = {.steps = options.integer("keep_every"),
                        .rule = options.is("keep_every_rule", "spaced")    ? Period::Rule::spaced
                                : options.is("keep_every_rule", "nearest") ? Period::Rule::nearest
                                                                           : Period::Rule::multiple,
                        .count = integer("keep_every_count")};
  }
  if (const int64_t count = integer("keep_best").value_or(evaluates ? 1 : 0); count > 0) {
    const std::string by = options.has("keep_best_by") ? options.string("keep_best_by") : "loss";
    retention.best = {.count = count,
                      .metric = by,
                      .highest = options.has("keep_best_mode") ? options.is("keep_best_mode", "max")
                                                               : is_better_higher(by)};
  }
  if (options.has("keep_steps")) {
    for (const Value& step : options.value("keep_steps").list()) {
      retention.steps.insert(step.integer());
    }
  }
  return retention;
}

Retention::Best Retention::ranking_in(const Options& options) {
  const bool ranks = options.find("keep_best_mode") != nullptr;
  return ranks ? from(options, true).best.value_or(Best()) : Best();
}

std::vector<int64_t> Retention::expired(Checkpoints checkpoints) const {
  Steps kept = latest_of(checkpoints, latest);
  const auto keep = [&](const Steps& chosen) {
    kept.insert(kept.end(), chosen.begin(), chosen.end());
  };
  keep(steps_where(checkpoints, [&](const Checkpoint& one) {
    const auto named = steps.lower_bound(one.first_step_it_stands_for());
    return (named != steps.end() && *named <= one.step) || (initial && one.is_initial);
  }));
  if (reach_back_to) {
    keep(on_either_side_of(*reach_back_to, checkpoints));
  }
  if (period) {
    keep(last_of(chosen_by(*period, checkpoints), period->count));
  }
  if (every_seconds) {
    keep(spaced(checkpoints, &Checkpoint::time, *every_seconds));
  }
  if (within_seconds) {
    bool reached = false;
    keep(steps_where(checkpoints, [&](const Checkpoint& checkpoint) {
      return reached = reached || checkpoints.back().time - checkpoint.time <= *within_seconds;
    }));
  }
  if (best) {
    keep(chosen_by(*best, checkpoints));
  }
  std::ranges::sort(kept);
  return steps_where(checkpoints,
                     [&](const auto& one) { return !std::ranges::binary_search(kept, one.step); });
}

}  // namespace trainer::sdk
