#include "report/timeline.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "observe/text.h"

namespace trainer::report {
namespace {

/// A field from a file may be missing, or of another type.
std::string text_in(const Value& value) {
  return value.holds<std::string>() ? value.string() : value.empty() ? "" : value.to_toml();
}

std::string with_reason(std::string text, const Event& event) {
  const std::string reason = text_in(event["reason"]);
  return reason.empty() ? std::move(text) : text + ": " + reason;
}

}  // namespace

void Timeline::take(const Event& event) {
  const std::string& name = event.name();
  if (name == "step") {
    step_ = event.step();
    has_begun_ = true;
  } else if (name == "start") {
    take_start(event);
  } else if (name == "restore") {
    if (!marks_.empty() && marks_.back().kind != "save" && marks_.back().step == event.step()) {
      marks_.back().path = text_in(event["path"]);
    }
  } else if (name == "checkpoint") {
    take_checkpoint(event);
  } else if (name == "save_failed") {
    add("failure", event, with_reason("A save failed", event));
  } else if (name == "membership") {
    go_back(
        "regroup", event,
        with_reason(std::format("Continued with {} worker(s)", text_in(event["workers"])), event));
  } else if (name == "rollback") {
    go_back("rollback", event, with_reason("Went back", event));
  } else if (name == "failed") {
    add("failure", event, with_reason("Failed", event));
    ending_ = "failed";
  } else if (name == "done") {
    ending_ = event["reason"].empty() ? "finished" : text_in(event["reason"]);
    if (ending_ == "preempted") {
      add("stop", event, "Stopped by a signal or the time limit");
    }
  }
  time_ = number_in(event["time"]).value_or(time_);
}

Mark& Timeline::add(std::string_view kind, const Event& event, std::string text) {
  return marks_.emplace_back(Mark{.kind = kind,
                                  .step = event.step(),
                                  .time = number_in(event["time"]).value_or(time_),
                                  .reached = event.step(),
                                  .text = std::move(text),
                                  .path = text_in(event["path"])});
}

void Timeline::go_back(std::string_view kind, const Event& event, std::string text) {
  add(kind, event, std::move(text)).reached = std::exchange(step_, event.step());
}

void Timeline::take_start(const Event& start) {
  if (has_begun_) {
    if (ending_.empty()) {
      marks_.push_back({.kind = "failure",
                        .step = step_,
                        .time = time_,
                        .reached = step_,
                        .text = "Ended without notice: killed, or its host went down"});
    }
    go_back("restart", start, "Started again");
  }
  step_ = start.step();
  has_begun_ = true;
  ending_.clear();
}

void Timeline::take_checkpoint(const Event& checkpoint) {
  const std::string tier = text_in(checkpoint["tier"]);
  const Value& bytes = checkpoint["bytes"];
  const auto [save, is_new] = saves_.try_emplace({checkpoint.step(), tier}, marks_.size());
  if (!is_new) {
    marks_[std::exchange(save->second, marks_.size())].count = 0;
  }
  add("save", checkpoint,
      std::format("Saved {}to the {} tier",
                  bytes.holds<int64_t>() ? describe_size(bytes.integer()) + ' ' : "", tier));
}

std::vector<Mark> Timeline::marks(size_t most) const {
  std::map<std::string_view, size_t> counts;
  int64_t last_step = 0;
  for (const Mark& mark : marks_) {
    counts[mark.kind] += mark.count;
    last_step = std::max(last_step, mark.step);
  }
  // Where a kind has too many, the latest in each stretch of steps stands for the others there.
  const uint64_t stretch = (static_cast<uint64_t>(last_step) / most) + 1;
  std::map<std::pair<std::string_view, uint64_t>, size_t> places;
  std::vector<Mark> kept;
  for (const Mark& mark : std::views::reverse(marks_)) {
    if (mark.count == 0) {
      continue;
    }
    if (counts[mark.kind] > most) {
      const auto [place, is_new] =
          places.try_emplace({mark.kind, static_cast<uint64_t>(mark.step) / stretch}, kept.size());
      if (!is_new) {
        ++kept[place->second].count;
        continue;
      }
    }
    kept.push_back(mark);
  }
  std::ranges::reverse(kept);
  return kept;
}

}  // namespace trainer::report
