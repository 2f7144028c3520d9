#include "update/schedules.h"

#include <algorithm>
#include <format>
#include <ranges>

#include <trainer/sdk/io/spelling.h>

namespace trainer {

Schedules::Schedules(Configuration& configuration) {
  const Options& options = configuration.core("scheduler");
  schedules_.push_back(
      {configuration.component(Kind::scheduler).create<Scheduler>(), &options, Quantity::rate});
  for (const Tables::Entry& entry : options.tables("weight_decay")) {
    schedules_.push_back({entry.create<Scheduler>(), entry.options, Quantity::weight_decay});
  }
  for (const Tables::Entry& entry : options.tables("extra")) {
    schedules_.push_back(
        {entry.create<Scheduler>(), entry.options,
         entry.options->is("drives", "lr") ? Quantity::rate : Quantity::weight_decay});
    if (!entry.options->has("tags")) {
      entry.options->refuse("tags", "name the tags of the groups that this schedule drives");
    }
  }
}

const Scheduler* Schedules::driver_of(Quantity quantity, const std::set<std::string>& tags) const {
  const auto is_carried = [&](const std::string& tag) { return tags.contains(tag); };
  for (const Schedule& schedule : schedules_ | std::views::reverse) {
    if (schedule.quantity == quantity &&
        (!schedule.options->has("tags") ||
         std::ranges::any_of(schedule.options->strings("tags"), is_carried))) {
      return schedule.scheduler.get();
    }
  }
  return nullptr;
}

void Schedules::check(const std::set<std::string>& all_tags, bool has_weight_decay) const {
  for (const auto& [scheduler, options, quantity] : schedules_) {
    if (quantity == Quantity::weight_decay && !has_weight_decay) {
      options->refuse("name", "this optimizer has no weight decay for it to drive");
    }
    const std::vector<std::string> tags = options->strings("tags");
    if (options->has("tags") && tags.empty()) {
      options->refuse("tags", "name at least one, or leave it out to drive all parameters");
    }
    for (const std::string& tag : tags) {
      if (!all_tags.contains(tag)) {
        options->refuse("tags",
                        std::format("no parameter that is trained has '{}'; the tags from "
                                    "[[optimizer.group]] are {}",
                                    tag, sdk::join({all_tags.begin(), all_tags.end()}, ", ")));
      }
      if (std::ranges::count(tags, tag) > 1) {
        options->refuse("tags", std::format("'{}' is named twice", tag));
      }
    }
  }
}

double Schedules::value(const Scheduler& scheduler, int64_t applied, double base) const {
  const auto found = std::ranges::find(schedules_, &scheduler,
                                       [](const Schedule& one) { return one.scheduler.get(); });
  return scheduler.value(applied, base) * rewarming_.factor(found - schedules_.begin(), applied);
}

Rewarming Schedules::rewarming_from(const Schedules& shorter, int64_t applied, double base) const {
  // The warm-up is as long as a first one would be: a tenth of what is left, within bounds.
  const int64_t left = run_steps_ - applied;
  Rewarming rewarming{.from = applied,
                      .updates = std::min(left, std::clamp<int64_t>(left / 10, 10, 1000))};
  for (size_t index = 0; index < schedules_.size(); ++index) {
    const double last = shorter.value(*shorter.schedules_.at(index).scheduler, applied - 1, base);
    const double next = schedules_[index].scheduler->value(applied, base);
    rewarming.shares.push_back(
        schedules_[index].quantity == Quantity::rate && next > 0 ? std::max(0.0, last / next) : 1);
  }
  return rewarming;
}

void Schedules::start(int64_t run_steps) {
  run_steps_ = run_steps;
  for (const Schedule& schedule : schedules_) {
    schedule.scheduler->start(
        {.run_steps = run_steps, .is_outermost = &schedule == &schedules_.front()});
  }
}

}  // namespace trainer
