#include "observe/console_report.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/checkpointer.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/progress_bar.h>
#include <trainer/sdk/system/resources.h>

#include "observe/goodput.h"
#include "observe/text.h"

namespace trainer {
namespace {

std::string describe_time(const Event& done) {
  std::string parts;
  for (const std::string_view use : Goodput::names) {
    const double seconds = done[std::format("{}_seconds", use)].real();
    if (seconds >= 0.05) {
      parts +=
          std::format("{} {} {}", parts.empty() ? ":" : ",", use,
                      seconds < 60 ? std::format("{:.1f} s", seconds) : describe_duration(seconds));
    }
  }
  std::ranges::replace(parts, '_', ' ');
  return std::format("the run's time over all its starts is {}{}",
                     describe_duration(done["wall_seconds"].real()), parts);
}

std::string describe_peak(const Event& memory) {
  const auto size = [&](const char* field) { return describe_size(memory[field].integer()); };
  if (memory["peak_reserved_bytes"].empty()) {
    return std::format("memory so far: at most {}, of {} planned", size("peak_resident_bytes"),
                       size("planned_bytes"));
  }
  return std::format("device memory: at most {} reserved, of {}; {} planned",
                     size("peak_reserved_bytes"), size("total_bytes"), size("planned_bytes"));
}

void report_regroup(const Event& event) {
  const std::string news = std::format(
      "continuing from step {} with {} worker(s), after {:.2f} s and {} lost step(s)", event.step(),
      event["workers"].integer(), event["seconds"].real(), event["lost_steps"].integer());
  event["reason"].empty() ? log::info("workers have joined; " + news)
                          : log::warning(event["reason"].string() + "; " + news);
}

}  // namespace

std::string describe_evaluation(const Event& event) {
  std::string text = std::format("evaluation at step {}", event.step());
  if (!event["targets"].empty()) {
    text += std::format(" over {} targets", event["targets"].integer());
  }
  for (const auto& [name, value] : event.fields()) {
    // For a named validation set, only the loss is shown.
    if (is_metric(name, value) &&
        (name.find('.') == std::string::npos || name.starts_with("loss."))) {
      text += std::format("  {} {:.4f}", name, value.real());
    }
  }
  return text;
}

ConsoleReport::ConsoleReport(Logging& logging, int64_t last_step, int64_t every,
                             std::string headline)
    : logging_(&logging),
      live_(logging.shows_progress()),
      last_step_(last_step),
      every_(every),
      headline_(std::move(headline)) {}

void ConsoleReport::observe(const Event& event) {
  const std::string& name = event.name();
  if (name == "step") {
    observe_step(event);
  } else if (name == "start") {
    const int64_t all = event["parameters"].integer();
    const int64_t trained = event["trainable_parameters"].integer();
    log::info(std::format(
        "training {}{} parameters on backend {} in {}; compute threads: {}{} (usable cores: {})",
        trained < all ? std::format("{} of ", trained) : "", all, event["backend"].string(),
        event["dtype"].string(), event["threads"].integer(),
        event["workers"].integer() > 1 ? " for each worker" : "", sdk::usable_cores()));
  } else if (name == "restore") {
    log::info(std::format("resumed at step {} from {}", event.step(), event["path"].string()));
  } else if (name == "eval") {
    log::info(describe_evaluation(event));
  } else if (name == "checkpoint") {
    const bool is_routine =
        event["tier"].string() != persistent_tier && std::exchange(has_saved_locally_, true);
    (is_routine ? log::debug : log::info)(std::format(
        "saved step {} to {} ({}; training waited {:.3f} s)", event.step(), event["path"].string(),
        describe_size(event["bytes"].integer()), event["stall_seconds"].real()));
  } else if (name == "init_from") {
    log::info(std::format("took {} from {}", event["states"].to_toml(), event["path"].string()));
  } else if (name == "memory") {
    log::info(describe_peak(event));
  } else if (name == "done") {
    logging_->set_progress("");
    const bool preempted = event["reason"].string() == "preempted";
    const char* ending =
        event["reason"].string() == "target" ? "reached eval.target_loss" : "finished";
    log::info(std::format("{} at step {}, goodput {:.0f}%{}", preempted ? "stopped" : ending,
                          event.step(), 100 * event["goodput"].real(),
                          preempted ? "; repeat the command to resume" : ""));
    log::info(describe_time(event));
  } else if (name == "membership") {
    report_regroup(event);
  } else if (name == "rollback") {
    log::warning(std::format("{}; rolling back to step {}, and skipping sequences {} to {}",
                             event["reason"].string(), event.step(), event["first_row"].integer(),
                             event["first_row"].integer() + event["rows"].integer() - 1));
  } else if (name == "failed") {
    logging_->set_progress("");
  }
}

void ConsoleReport::observe_step(const Event& event) {
  constexpr int64_t averaged_steps = 50;
  constexpr double seconds_between_draws = 0.2;

  // The first step builds caches, so the averages begin again with the second.
  const auto span = static_cast<double>(std::clamp<int64_t>(steps_seen_, 1, averaged_steps));
  seconds_ += (event["seconds"].real() - seconds_) / span;
  tokens_ += (event["tokens"].real() - tokens_) / span;

  const int64_t step = event.step();
  const bool first = steps_seen_++ == 0;
  const bool logged = first || step % every_ == 0 || step == last_step_;
  const bool drawn = live_ && (logged || since_drawn_.seconds() >= seconds_between_draws);
  if (!logged && !drawn) {
    return;
  }
  const std::string line = std::format(
      "step {}/{}  loss {:.4f}{}  {:.0f} tokens/s  {} left", step, last_step_, event["loss"].real(),
      event[headline_].empty() ? ""
                               : std::format("  {} {:.4f}", headline_, event[headline_].real()),
      tokens_ / seconds_, describe_duration(seconds_ * static_cast<double>(last_step_ - step)));
  if (logged) {
    log::info(line);
  }
  if (drawn) {
    logging_->set_progress(
        sdk::draw_bar(static_cast<double>(step) / static_cast<double>(last_step_)) + ' ' + line);
    since_drawn_.restart();
  }
}

}  // namespace trainer
