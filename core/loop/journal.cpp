#include "loop/journal.h"

#include <algorithm>
#include <format>
#include <memory>
#include <ranges>

#include <trainer/api/log.h>
#include <trainer/sdk/io/bytes.h>

#include "inspect/inspect_options.h"
#include "network/network.h"
#include "observe/console_report.h"
#include "observe/goodput.h"
#include "observe/metrics_file.h"
#include "observe/tensorboard.h"
#include "plan/memory_plan.h"
#include "plan/run_length.h"

namespace trainer {
namespace {

/// Orders the lines so that a step's own comes before the other events of that step.
int64_t place_of(const Event& event) {
  return (2 * event.step()) + (event.name() == "step" ? 0 : 1);
}

/// Whether the event says how far the run has got.
bool marks_progress(const Event& event) {
  const std::string& name = event.name();
  return name == "step" || name == "eval" || name == "start" || name == "membership" ||
         name == "rollback";
}

/// Returns the component's name, and the options that it declares for a summary.
std::string in_brief(const ChosenComponent& chosen) {
  std::string text = chosen.factory != nullptr ? chosen.factory->name : "none";
  std::vector<const Option*> options = chosen.options->declared();
  // Paths are long, so they come last.
  std::ranges::stable_partition(options,
                                [](const Option* one) { return one->type() != OptionType::path; });
  for (const Option* option : options) {
    if (const Value& value = chosen.options->value(option->name());
        option->is_in_summary() && !value.empty()) {
      text += std::format(", {} {}", option->name(),
                          value.holds<std::string>() ? value.string() : value.to_toml());
    }
  }
  return text;
}

}  // namespace

Journal::~Journal() {
  if (logging_ != nullptr) {
    logging_->set_progress("");
  }
}

void Journal::open(const RunFolder& folder, Logging& logging) {
  Configuration& configuration = assembly_.configuration();
  logging_ = &logging;
  logging.show_from(configuration.core("log").string("level"));
  logging.append_to(folder.log_file());
  auto metrics = std::make_unique<MetricsFile>(folder.metrics_file());
  metrics_ = metrics.get();
  events_.add(std::move(metrics));
  if (configuration.core("log").boolean("tensorboard")) {
    auto tensorboard =
        std::make_unique<TensorBoard>(folder.tensorboard_folder(), configuration.to_toml());
    tensorboard_ = tensorboard.get();
    events_.add(std::move(tensorboard));
  }
  events_.add(std::make_unique<ConsoleReport>(logging, assembly_.length().last_step(),
                                              configuration.core("log").integer("every"),
                                              assembly_.objective_needs().headline));
}

void Journal::note_result(const Event& event, bool is_agreed) {
  constexpr size_t most_recent = 4;
  if (assembly_.world().is_elastic()) {
    recent_.erase(recent_.lower_bound(place_of(event)), recent_.end());
    recent_[place_of(event)] = to_json(event.fields());
    if (recent_.size() > most_recent) {
      recent_.erase(recent_.begin());
    }
  }
  if (is_agreed) {
    events_.emit(event);
  }
}

void Journal::note_folder(const RunFolder& folder) const {
  log::info(std::format("run folder: {}; checkpoints: {}", folder.path().string(),
                        in_brief(assembly_.configuration().component(Kind::checkpointer))));
}

void Journal::describe_run(int64_t step) const {
  Configuration& configuration = assembly_.configuration();
  const World& world = assembly_.world();
  const Options& data = configuration.core("data");
  const Mesh& mesh = assembly_.mesh();
  const bool many = world.workers() > 1;
  log::info("model: " + in_brief(configuration.component(Kind::model)));
  if (many) {
    log::info(std::format(
        "{} workers, {} on this host; mesh: data {}, fsdp {}, tensor {}, context {}, pipeline {}{}",
        world.workers(), world.local_workers(), mesh.size(Axis::data), mesh.size(Axis::fsdp),
        mesh.size(Axis::tensor), mesh.size(Axis::context), mesh.size(Axis::pipeline),
        mesh.size(Axis::expert) > 1 ? std::format(", expert {}", mesh.size(Axis::expert)) : ""));
  }
  log::info(std::format("each step has {} sequences of up to {} tokens{}, {} at a time{}",
                        data.integer("batch_size"), data.integer("sequence_length"),
                        many ? " over all workers" : "", data.integer("micro_batch_size"),
                        many ? " on each" : ""));
  if (const int64_t steps = BatchSizes(data).ramp_steps(); steps > 0) {
    log::info(std::format("the batch grows to that from {}, over the first {} steps",
                          data.integer("rampup.start"), steps));
  }
  for (const std::string& line : assembly_.describe_treatments()) {
    log::info(line);
  }
  log::debug(assembly_.memory_plan().describe());
  for (const auto& [section, window] :
       {std::pair("profile", profile_window(configuration.core("profile"))),
        std::pair("debug", debug_window(configuration.core("debug")))}) {
    if (window) {
      window->warn_if_outside(section, step + 1, assembly_.length().last_step());
    }
  }
}

void Journal::note_start(int64_t step, const Value::List& pids, double began,
                         const std::string& evaluation_fingerprint) {
  Configuration& configuration = assembly_.configuration();
  describe_run(step);
  events_.emit(Event("start", step)
                   .with("backend", configuration.component(Kind::backend).factory->name)
                   .with("dtype", configuration.core("precision").value("dtype"))
                   .with("workers", assembly_.world().workers())
                   .with("threads", configuration.core("run").value("threads"))
                   .with("parameters", assembly_.network().parameter_count())
                   .with("trainable_parameters",
                         assembly_.network().parameter_count(/*only_trainable=*/true))
                   .with("pids", pids)
                   .with("began", began)
                   .with("evaluation_fingerprint", evaluation_fingerprint));
  Event plan("memory_plan", step);
  for (const auto& [field, value] : assembly_.memory_plan().fields()) {
    plan.with(field, value);
  }
  events_.emit(plan);
}

int64_t Journal::add_missing_lines(int64_t step) {
  std::string mine;
  for (const auto& [place, line] : recent_) {
    sdk::put_varint(mine, place);
    sdk::put_text(mine, line);
  }
  RecentLines all;
  for (const std::string& sent : assembly_.world().exchange("recent lines", mine)) {
    for (sdk::ByteReader note(sent, "a worker's message"); !note.rest().empty();) {
      const auto place = static_cast<int64_t>(note.varint());
      all.emplace(place, note.text());
    }
  }
  // Workers that have only just joined must keep these lines too, in case this worker dies.
  all.erase(all.upper_bound((2 * step) + 1), all.end());
  recent_ = all;
  const std::vector<Event> last =
      metrics_ != nullptr ? metrics_->last_events() : std::vector<Event>();
  const auto latest = std::ranges::find_if(last | std::views::reverse, marks_progress).base();
  if (latest == last.begin()) {
    return step;
  }
  for (auto line = all.upper_bound(place_of(latest[-1])); line != all.end(); ++line) {
    metrics_->append_line(line->second);
    if (const std::optional<Event> event = Event::parse(line->second);
        event && tensorboard_ != nullptr) {
      tensorboard_->observe(*event);
    }
  }
  return std::max(step, latest[-1].step());
}

void Journal::note_regroup(int64_t step, const elastic::Formation& formation,
                           std::string_view source, double seconds) {
  const int64_t reached = add_missing_lines(step);
  events_.emit(Event("membership", step)
                   .with("generation", formation.generation)
                   .with("workers", formation.seats.size())
                   .with("pids", Value::List(formation.pids.begin(), formation.pids.end()))
                   .with("ranks", Value::List(formation.seats.begin(), formation.seats.end()))
                   .with("lost_steps", reached - step)
                   .with("seconds", formation.waited_seconds + seconds)
                   .with("source", source)
                   .with("reason", formation.cause.empty() ? Value() : formation.cause));
}

void Journal::note_rollback(const Progress& restored, const std::string& cause,
                            const Progress& reached, int64_t first_row) {
  recent_.clear();
  Value::List skips = assembly_.configuration().core("data").value("skip_steps").list();
  for (const auto& [step, count] : restored.guard.skipped_steps) {
    skips.insert(skips.end(), count, step);
  }
  events_.emit(Event("rollback", restored.step)
                   .with("reason", cause)
                   .with("diverged_step", reached.step)
                   .with("first_row", first_row)
                   .with("rows", reached.next_row - first_row)
                   .with("skip_steps", skips));
}

void Journal::note_end(int64_t step, std::string_view reason, const std::string& digest) {
  if (metrics_ == nullptr) {
    return;
  }
  Goodput goodput = Goodput::of_run(metrics_->path());
  Event done("done", step);
  goodput.take(done.with("reason", reason).with("state_digest", digest));
  goodput.describe_in(done);
  events_.emit(done);
}

void Journal::note_failure(const Failure& failure, int64_t step) {
  Event failed("failed", step);
  failed.with("reason", failure.reason);
  if (failure.rank) {
    failed.with("rank", *failure.rank);
  }
  if (!failure.tensor.empty()) {
    failed.with("tensor", failure.tensor);
  }
  events_.emit(failed);
}

}  // namespace trainer
