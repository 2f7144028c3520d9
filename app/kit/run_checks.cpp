// Checks a component in real runs of the program.
#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <map>

#include <trainer/api/checkpointer.h>
#include <trainer/api/error.h>
#include <trainer/api/published_models.h>
#include <trainer/sdk/io/file.h>

#include "kit/checks.h"
#include "observe/event_reader.h"
#include "world/exit_code.h"

namespace trainer::kit {
namespace {

namespace fs = std::filesystem;

constexpr size_t largest_output = size_t{1} << 30U;

/// Runs the program, and returns all that it printed.
std::string command(const Subject& subject, std::vector<std::string> words,
                    const std::vector<std::string>& options) {
  const fs::path file = subject.scratch / "output";
  words.insert(words.end(), options.begin(), options.end());
  const auto code = static_cast<ExitCode>(run_program(words, file));
  std::string output = sdk::read_file(file, largest_output);
  if (code == ExitCode::done) {
    return output;
  }
  const size_t label = output.find("error: ");
  const size_t start = label == std::string::npos ? 0 : label + std::string_view("error: ").size();
  const std::string message = output.substr(start, output.find('\n', start) - start);
  if (code == ExitCode::refused) {
    throw Refusal(message);
  }
  throw Error(std::format("exit code {}: {}", static_cast<int>(code), message));
}

/// What a run's folder tells. Of two lines for a step, the later counts.
struct History {
  explicit History(const fs::path& folder) {
    constexpr std::array<std::string_view, 4> names{"step", "eval", "restore", "done"};
    read_events(folder / "metrics.jsonl", names, [this](const Event& event) {
      if (event.name() == "done") {
        digest = event["state_digest"].string();
      } else if (event.name() == "restore") {
        restored = event.step();
      } else {
        const Value& loss = event["loss"];
        (event.name() == "step" ? losses : evaluations)[event.step()] =
            loss.holds<std::string>() || loss.empty() ? NAN : loss.real();
      }
    });
  }

  std::map<int64_t, double> losses;
  std::map<int64_t, double> evaluations;
  int64_t restored = 0;
  std::string digest;
};

History train(const Subject& subject, const std::string& name, Overrides more = {},
              int workers = 1) {
  more.emplace_back("run.dir", subject.scratch / name);
  std::vector<std::string> words{"train"};
  if (workers > 1) {
    words.push_back(std::format("--workers={}", workers));
  }
  command(subject, words, subject.arguments(more));
  return History(subject.scratch / name);
}

/// Trains in a way that a component may decline, in which case the check is skipped.
History train_or_skip(const Subject& subject, const std::string& name, const Overrides& more,
                      int workers = 1) {
  try {
    return train(subject, name, more, workers);
  } catch (const Refusal& refusal) {
    throw Skip(refusal.what());
  }
}

History straight_run(const Subject& subject) {
  subject.skip_if_exporter();
  const fs::path folder = subject.scratch / "straight";
  if (!sdk::is_present(folder / "metrics.jsonl") || History(folder).digest.empty()) {
    throw Skip("it does not train");
  }
  return History(folder);
}

void require_close(const History& run, const History& expected, double tolerance,
                   std::string_view hint) {
  constexpr double least_loss = 0.1;  // That of an objective may be about 0.
  for (const auto& [step, loss] : expected.losses) {
    const double other = run.losses.at(step);
    require(std::abs(other - loss) <= tolerance * std::max(std::abs(loss), least_loss),
            std::format("step {} has the loss {} in place of {}; {}", step, other, loss, hint));
  }
}

constexpr double rounding = 1e-4;

/// The same job, with only built-in components.
Subject with_no_component(Subject subject) {
  subject.listing = {.kind = Kind::scheduler, .name = "constant"};
  subject.overrides.clear();
  return subject;
}

void check_training(const Subject& subject) {
  subject.skip_if_exporter();
  if (const std::filesystem::path teacher = subject.teacher(); !teacher.empty()) {
    train(with_no_component(subject), teacher.filename(), {{"run.seed", "1"}});
  }
  const History run = train(subject, "straight");
  require(!run.losses.empty(), "it took no step");
}

void check_learning(const Subject& subject) {
  const History run = straight_run(subject);
  if (run.evaluations.size() < 2) {
    throw Skip("there is no validation data");
  }
  const double first = run.evaluations.begin()->second;
  const double last = run.evaluations.rbegin()->second;
  // An optimizer that learns may still overshoot within so few steps.
  require(std::ranges::any_of(run.evaluations, [&](const auto& one) { return one.second < first; }),
          std::format("the evaluation loss goes from {} to {}", first, last));
}

/// A checkpointer may have any options, so it is made to save by the end of a run.
History resume(const Subject& subject, const std::string& name, const Overrides& first_half = {},
               int workers = 1) {
  const std::string halfway = std::to_string(Subject::halfway);
  Overrides more;
  if (subject.listing.kind == Kind::checkpointer) {
    Overrides stopping = first_half;
    stopping.emplace_back("run.steps", halfway);
    train_or_skip(subject, name, stopping, workers);
  } else {
    fs::copy(subject.scratch / "straight", subject.scratch / name, fs::copy_options::recursive);
    more.emplace_back("run.resume", halfway);
  }
  const History run = train(subject, name, more);
  require(run.restored == Subject::halfway, "the run did not resume from its checkpoint");
  return run;
}

void check_resume(const Subject& subject) {
  const History straight = straight_run(subject);
  const History resumed = resume(subject, "resumed");
  constexpr const char* hint = "keep all state in StateSlots or Stateful, and use no generator";
  require_close(resumed, straight, 0, hint);
  require(resumed.digest == straight.digest, std::format("it ends in another state; {}", hint));
}

void check_sharding(const Subject& subject) {
  const History straight = straight_run(subject);
  const Overrides sharded{{"mesh.fsdp", "2"}, {"mesh.sharding_tolerance", "1"}};
  require_close(subject.listing.kind == Kind::checkpointer
                    ? resume(subject, "sharded", sharded, 2)
                    : train_or_skip(subject, "sharded", sharded, 2),
                straight, rounding, "each worker has only a slice of a parameter");
}

Check same_losses_with(const std::string& name, const Overrides& more, const std::string& hint) {
  return {name, [=](const Subject& subject) {
            const History straight = straight_run(subject);
            require_close(train_or_skip(subject, more.front().first, more), straight, rounding,
                          hint);
          }};
}

void check_conversion(const Subject& subject) {
  const Subject plain = with_no_component(subject);
  train(plain, "original");
  const fs::path original = subject.scratch / "original";
  const fs::path copy = subject.scratch / "copy";
  command(subject, {"ckpt", "convert", original, copy, "--to=" + subject.listing.name},
          subject.plugin_arguments());
  require(exists(copy), "the conversion wrote nothing");
  if (const Instance<Checkpointer> format(subject);
      format->as<ModelExporter>() != nullptr && !format->open(copy)) {
    throw Skip("it does not read what it exports");
  }
  const auto from = [&](const fs::path& start) {
    return train(plain, "from-" + start.filename().string(),
                 {{"run.init_from", start},
                  {"optimizer.lr", "1e-3"},
                  {"checkpoint.every", "0"},
                  {"data.tokenizer", "bytes"}});
  };
  require_close(from(copy), from(original), 0, "the copy is not the model that it was made from");
}

}  // namespace

Checks run_checks(Kind kind) {
  Checks checks{{"trains", check_training}, {"resumes bit for bit", check_resume}};
  if (kind == Kind::optimizer || kind == Kind::model) {
    checks.push_back({"lowers the loss", check_learning});
  }
  if (kind == Kind::optimizer || kind == Kind::model || kind == Kind::transform ||
      kind == Kind::objective) {
    checks.push_back(same_losses_with("is unchanged by a loss scale",
                                      {{"precision.loss_scale", "1024"}},
                                      "see Update::gradient_multiplier and Pass::loss_gradient"));
  }
  if (kind == Kind::model || kind == Kind::transform || kind == Kind::objective) {
    checks.push_back(same_losses_with("is unchanged by micro-batches",
                                      {{"data.micro_batch_size", "1"}},
                                      "a loss is a sum over its targets, and gradients add up"));
  }
  if (kind == Kind::objective) {
    checks.push_back(same_losses_with("is unchanged by padding", {{"data.padding_free", "false"}},
                                      "only the targets of a table count"));
  }
  if (kind == Kind::backend) {
    checks.push_back(same_losses_with("trains as the reference does",
                                      {{"backend.name", "reference"}},
                                      "a compute copy may be stale"));
  }
  if (kind == Kind::checkpointer) {
    checks.push_back({"converts a model", check_conversion});
  }
  if (kind != Kind::scheduler) {
    checks.push_back({"gives the same on two workers", check_sharding});
  }
  return checks;
}

}  // namespace trainer::kit
