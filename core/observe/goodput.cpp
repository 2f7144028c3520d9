#include "observe/goodput.h"

#include <algorithm>
#include <format>
#include <fstream>
#include <numeric>
#include <string>

namespace trainer {
namespace {

double real_in(const Event& event, std::string_view field) {
  const Value& value = event[field];
  return value.holds<double>() || value.holds<int64_t>() ? std::max(value.real(), 0.0) : 0;
}

}  // namespace

Goodput Goodput::of_run(const std::filesystem::path& metrics_file) {
  Goodput goodput;
  if (std::error_code ignored; !is_regular_file(metrics_file, ignored)) {
    return goodput;
  }
  std::ifstream lines(metrics_file);
  for (std::string line; std::getline(lines, line);) {
    if (const std::optional<Event> event = Event::parse(line)) {
      goodput.take(*event);
    }
  }
  return goodput;
}

double Goodput::advance_to(double time) {
  const double before = now_.value_or(time);
  now_ = std::max(before, time);  // The hosts' clocks may differ.
  return *now_ - before;
}

void Goodput::resume_from(int64_t step, Use opening) {
  for (; !steps_.empty() && steps_.back().number > step; steps_.pop_back()) {
    total(Use::lost_progress) += steps_.back().seconds;
  }
  opening_ = opening;
  is_warm_ = false;
}

void Goodput::take(const Event& event) {
  using enum Use;
  const std::string& name = event.name();
  const double time = real_in(event, "time");
  if (name == "step") {
    take_step(event);
  } else if (name == "start") {
    total(recovery) += advance_to(event["began"].empty() ? time : real_in(event, "began"));
    total(startup) += advance_to(time);
    resume_from(event.step(), startup);
  } else if (name == "membership" || name == "rollback") {
    total(recovery) += advance_to(time);
    resume_from(event.step(), recovery);
  } else if (name == "restore" || name == "init_from") {
    const double seconds = std::min(real_in(event, "seconds"), total(opening_));
    total(opening_) -= seconds;
    total(restore) += seconds;
  } else if (name == "eval") {
    total(evaluation) += advance_to(time);
  } else if (name == "save" || name == "done") {
    total(save) += advance_to(time);
    if (name == "done" && event["reason"] != Value("preempted")) {
      now_.reset();  // The time until somebody extends the run does not count.
    }
  }
}

void Goodput::take_step(const Event& event) {
  double left = advance_to(real_in(event, "time"));
  const auto set_apart = [&](Use use, double seconds) {
    seconds = std::clamp(seconds, 0.0, left);
    total(use) += seconds;
    left -= seconds;
  };
  if (!is_warm_) {
    set_apart(opening_, left - real_in(event, "seconds"));
  }
  set_apart(Use::data, real_in(event, "data_seconds"));
  set_apart(Use::save, real_in(event, "stall_seconds"));
  steps_.push_back({event.step(), left, is_warm_ ? std::nullopt : std::optional(opening_)});
  is_warm_ = true;
}

Goodput::Seconds Goodput::seconds() const {
  Seconds all = totals_;
  const auto add = [&](Use use, double seconds) { all.at(static_cast<size_t>(use)) += seconds; };
  for (auto first = steps_.begin(); first != steps_.end();) {
    const auto end = std::find_if(first + 1, steps_.end(),
                                  [](const Step& step) { return step.warms_up_for.has_value(); });
    const double others = std::accumulate(
        first + 1, end, 0.0, [](double sum, const Step& step) { return sum + step.seconds; });
    const auto count = static_cast<double>(end - first - 1);
    const double usual = count > 0 ? std::min(first->seconds, others / count) : first->seconds;
    add(Use::productive, usual + others);
    add(first->warms_up_for.value_or(Use::startup), first->seconds - usual);
    first = end;
  }
  return all;
}

void Goodput::describe_in(Event& event) const {
  const Seconds all = seconds();
  const double wall = std::accumulate(all.begin(), all.end(), 0.0);
  event.with("goodput", wall > 0 ? all.front() / wall : 0).with("wall_seconds", wall);
  for (size_t use = 0; use < all.size(); ++use) {
    event.with(std::format("{}_seconds", names.at(use)), all.at(use));
  }
}

}  // namespace trainer
