// `data show`, `data tokenize` and `data train-tokenizer`.
#include <algorithm>
#include <format>
#include <fstream>
#include <optional>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "assembly/assembly.h"
#include "cli/commands.h"
#include "cli/option_uses.h"
#include "cli/output.h"
#include "cli/shown_sequence.h"
#include "config/setting_filter.h"
#include "observe/text.h"
#include "plan/batch_plan.h"
#include "restore/checkpoint_finder.h"
#include "restore/data_position.h"
#include "settings/tokenizer_source.h"
#include "state/run_folder.h"

namespace trainer {
namespace {

/// The run's record of this step, or else of the step at which it stands.
std::optional<Event> logged_step(const std::filesystem::path& run_dir, int64_t step) {
  std::optional<Event> wanted;
  std::optional<Event> last;
  std::ifstream metrics(run_dir / MetricsFile::name);
  for (std::string line; std::getline(metrics, line);) {
    if (std::optional<Event> event = Event::parse(line); event && event->name() == "step") {
      last = std::move(event);
      wanted = last->step() == step ? last : wanted;
    }
  }
  return last && last->step() >= step ? wanted : last;
}

/// Returns the number of the step's first sequence, and how many sequences the step has.
std::pair<int64_t, int64_t> sequences_of_step(const Assembly& assembly,
                                              const std::filesystem::path& run_dir, int64_t step) {
  Progress progress;
  progress.guard = read_identity(run_dir).guard;
  if (const std::optional<Event> logged = logged_step(run_dir, step)) {
    const int64_t first = (*logged)["first_row"].integer();
    const int64_t count = (*logged)["rows"].integer();
    if (logged->step() == step) {
      return {first, count};
    }
    progress.step = logged->step();
    progress.next_row = first + count;
  }
  const BatchPlan plan = assembly.steps_after(progress);
  return {plan.first_sequence_of(step), plan.sizes().of(step)};
}

/// The run's last checkpoint knows where the data mixture has changed.
void follow_run(const Invocation& invocation, const std::string& run_dir, const Assembly& assembly,
                const Dataset& training) {
  try {
    CheckpointFinder finder(*invocation.catalog, {});
    const FoundCheckpoint last = finder.open(run_dir);
    if (last.text_at({"data", "fingerprint"}) != training.fingerprint()) {
      log::warning(std::format("the run in {} was trained on other data than this", run_dir));
    }
    restore_data_source(assembly, last.stored().scalars());
  } catch (const Error& error) {
    log::debug(error.what());  // With no checkpoint there is nothing to compare.
  }
}

/// Checks all of a training command's options, and returns those that decide the sequences.
Settings settings_for_showing(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  // A file may name a backend that only another machine has.
  Settings settings = training_settings(invocation);
  std::erase_if(settings,
                [](const Setting& setting) { return setting.key.starts_with("backend."); });
  settings = settings + settings_under(line.overrides, {"backend."});
  Configuration whole(settings, *invocation.catalog);
  resolve_run_dir(whole, line.operand);

  settings = settings_under(settings, {"data.", "model.", "objective.", "backend.name", "run.seed",
                                       "run.init_from", "run.fit_examples", "eval.every",
                                       "eval.initial", "eval.target_loss", "eval.batches"});
  std::erase_if(settings, [](const Setting& setting) {
    return setting.key == "data.micro_batch_size" || setting.key.starts_with("data.explore.");
  });
  settings.push_back({.key = "run.dir", .value = whole.core("run").value("dir")});
  return settings;
}

/// The options for a data source that reads the command's files.
Settings settings_for_files(const Invocation& invocation, const std::string& tokenizer) {
  const DataFlags& flags = invocation.line.data;
  check_overrides(OptionUse::tokenizing, invocation);
  const auto path_setting = [](const char* key, Value value) {
    return Setting{.key = key,
                   .value = std::move(value),
                   .origin = "the command line",
                   .base = std::filesystem::current_path()};
  };
  Invocation with_files = invocation;
  with_files.line.overrides.insert(
      with_files.line.overrides.end(),
      {path_setting("data.train", Value::List(flags.files.begin(), flags.files.end())),
       path_setting("data.tokenizer", tokenizer)});
  return training_settings(with_files);
}

}  // namespace

ExitCode show_data_command(const Invocation& invocation) {
  Invocation of_file = invocation;
  CommandLine& line = of_file.line;
  if (std::error_code ignored; std::filesystem::is_directory(line.operand, ignored)) {
    if (!exists(RunFolder::identity_file(line.operand))) {
      throw Refusal(std::format("{0} holds no run; to see its data, give --data.train={0} instead",
                                line.operand));
    }
    line.operand = RunFolder::config_file(line.operand);
  }
  Configuration configuration(settings_for_showing(of_file), *invocation.catalog);
  const Options& run = configuration.core("run");
  const std::string run_dir = run.string("dir");
  const bool has_begun = exists(RunFolder::identity_file(run_dir));
  Assembly assembly(configuration, Purpose::evaluation, solo_world());
  const DataSetup setup =
      assembly.fit_to_data({.demo_folder = invocation.demo_folder(),
                            .is_model_trained = run.has("init_from") && !has_begun});
  assembly.declare({});
  const auto training = assembly.data().open_training(setup);
  if (has_begun) {
    follow_run(invocation, run_dir, assembly, *training);
  }

  const auto [first, count] = sequences_of_step(assembly, run_dir, line.data.step);
  std::vector<Fields> records;
  for (int64_t number = first; number < first + count; ++number) {
    const ShownSequence sequence(assembly, *training, number);
    if (line.json) {
      records.push_back(sequence.fields(assembly.data().tokenizer()));
    } else {
      print(sequence.describe(assembly.data().tokenizer()) + '\n');
    }
  }
  if (line.json) {
    print_records(records, true);
  }
  return ExitCode::done;
}

ExitCode tokenize_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  const DataFlags& flags = line.data;
  Configuration configuration(settings_for_files(invocation, flags.tokenizer), *invocation.catalog);
  const auto source = configuration.component(Kind::data).create<DataSource>();
  auto* writer = source->as<TokenWriter>();
  if (writer == nullptr) {
    throw Refusal("this data cannot be stored as tokens; name files of text or of records");
  }

  const Stopwatch stopwatch;
  const std::filesystem::path folder = destination_of(flags.out);
  const auto [tokens, documents, shards] =
      writer->write_tokens({.folder = folder,
                            .bytes_per_token = flags.bits / 8,
                            .tokens_per_shard = flags.shard_tokens});
  print(line.json ? to_json({{"path", folder.string()},
                             {"tokens", tokens},
                             {"documents", documents},
                             {"shards", shards},
                             {"seconds", stopwatch.seconds()}})
                  : printable(std::format("{}: tokens {}, documents {}, shards {}, in {}",
                                          folder.string(), tokens, documents, shards,
                                          describe_duration(stopwatch.seconds()))));
  print("\n");
  return ExitCode::done;
}

ExitCode train_tokenizer_command(const Invocation& invocation) {
  const CommandLine& line = invocation.line;
  const DataFlags& flags = line.data;
  if (const Settings idle = tokenizer_settings(line.overrides); !idle.empty()) {
    throw Refusal(idle.front().key + " is for a tokenizer that exists; see this command's --help");
  }
  Configuration configuration(settings_for_files(invocation, "bytes"), *invocation.catalog);
  const auto source = configuration.component(Kind::data).create<DataSource>();
  auto* trainer = source->as<TokenizerTrainer>();
  if (trainer == nullptr) {
    throw Refusal("no tokenizer can be trained on this data; name files of text or of records");
  }

  const Stopwatch stopwatch;
  const std::filesystem::path folder = destination_of(flags.out);
  const auto [vocab_size, bytes] = trainer->train_tokenizer(
      {folder, flags.vocab_size, flags.special_tokens, flags.chat_template});
  print(line.json ? to_json({{"path", folder.string()},
                             {"vocab_size", vocab_size},
                             {"bytes", bytes},
                             {"seconds", stopwatch.seconds()}})
                  : printable(std::format("{}: {} tokens, learned from {} bytes of text in {}",
                                          folder.string(), vocab_size, bytes,
                                          describe_duration(stopwatch.seconds()))));
  print("\n");
  return ExitCode::done;
}

}  // namespace trainer
