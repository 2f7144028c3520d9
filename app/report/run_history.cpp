#include "report/run_history.h"

#include <algorithm>
#include <array>
#include <format>
#include <string_view>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "config/settings.h"
#include "observe/event_reader.h"

namespace trainer::report {
namespace {

constexpr auto known_events = std::to_array<std::string_view>(
    {"step", "eval", "start", "restore", "init_from", "save", "checkpoint", "save_failed",
     "membership", "rollback", "done", "failed"});

constexpr size_t most_metrics = 64;

/// Takes the figures of the model and of the objective too, whatever they are called.
void take_step(const Event& step, Curves& curves) {
  constexpr auto left_out = std::to_array<std::string_view>(
      {"step", "first_row", "rows", "tokens", "targets", "tflops_per_second", "loss_scale"});
  for (const auto& [name, field] : step.fields()) {
    const std::optional<double> value = number_in(field);
    if (value && is_metric(name, *value) && std::ranges::count(left_out, name) == 0 &&
        !name.ends_with("_seconds") && !name.starts_with("lr.") &&
        (curves.size() < most_metrics || curves.contains(name))) {
      curves[name].put(step.step(), *value);
    }
  }
}

void take_evaluation(const Event& evaluation, Curves& curves) {
  for (const auto& [name, field] : evaluation.fields()) {
    const std::optional<double> value = number_in(field);
    const bool is_count = name == "step" || name == "targets" || name.starts_with("targets.");
    if (value && !is_count && is_metric(name, *value) &&
        (curves.size() < most_metrics || curves.contains(name))) {
      curves[name].put(evaluation.step(), *value);
    }
  }
}

void take_event(const Event& event, RunHistory& history) {
  history.goodput.take(event);
  history.timeline.take(event);
  const std::string& name = event.name();
  if (name == "step") {
    take_step(event, history.training);
  } else if (name == "eval") {
    take_evaluation(event, history.evaluation);
  } else if (name == "start" || name == "membership" || name == "rollback") {
    for (Curves* curves : {&history.training, &history.evaluation}) {
      for (auto& [field, curve] : *curves) {
        curve.drop_after(event.step());
      }
    }
    if (name == "start") {
      history.parameters = number_in(event["parameters"]);
    }
  }
}

std::optional<OptionTexts> read_options(const std::filesystem::path& file) {
  try {
    if (std::error_code ignored; !is_regular_file(file, ignored)) {
      throw Refusal(std::format("there is no file {}", file.string()));
    }
    OptionTexts options;
    for (const Setting& setting : read_settings(file)) {
      if (!setting.value.empty()) {
        options[setting.key] = setting.value.to_toml();
      }
    }
    return options;
  } catch (const Refusal& refusal) {
    log::warning(std::format("the report lacks a run's options: {}", refusal.what()));
    return std::nullopt;
  }
}

}  // namespace

RunHistory read_history(const std::filesystem::path& metrics_file,
                        const std::filesystem::path& config_file) {
  RunHistory history{.options = read_options(config_file)};
  if (std::error_code ignored; is_regular_file(metrics_file, ignored)) {
    read_events(metrics_file, known_events,
                [&](const Event& event) { take_event(event, history); });
  }
  return history;
}

}  // namespace trainer::report
