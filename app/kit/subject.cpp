#include "kit/subject.h"

#include <algorithm>
#include <format>

#include <trainer/api/error.h>
#include <trainer/api/published_models.h>
#include <trainer/api/tensor/objective.h>
#include <trainer/sdk/io/file.h>

#include "config/section.h"
#include "kit/isolation.h"

namespace trainer::kit {
namespace {

/// Writes a text of its own. With the demo's, a verdict could change whenever the manual does.
std::filesystem::path text_in(const std::filesystem::path& scratch) {
  constexpr int lines = 500;
  std::filesystem::path file = scratch / "squares.txt";
  if (!sdk::is_present(file)) {
    std::string text;
    for (int number = 0; number < lines; ++number) {
      text += std::format("The square of {} is {}.\n", number, number * number);
    }
    sdk::write_file(file, text);
  }
  return file;
}

/// Records that serve as each RecordKind, but for the columns that are left unused.
std::filesystem::path records_in(const std::filesystem::path& scratch) {
  constexpr int lines = 200;
  std::filesystem::path file = scratch / "squares.jsonl";
  if (!sdk::is_present(file)) {
    std::string text;
    for (int number = 0; number < lines; ++number) {
      text += std::format(
          R"({{"prompt": "{0}*{0}=", "chosen": "{1}", "rejected": "{2}", "answer": "{1}"}})"
          "\n",
          number, number * number, 2 * number);
    }
    sdk::write_file(file, text);
  }
  return file;
}

/// Those of an objective under the user's overrides, or else the defaults.
ObjectiveNeeds needs_of(const Subject& subject) {
  if (subject.listing.kind != Kind::objective) {
    return {};
  }
  Settings settings = subject.overrides;
  settings.push_back(parse_override("objective.name", subject.listing.name));
  const auto section = read_section("objective", settings, *subject.catalog);
  return section->component().create<Objective>()->needs();
}

/// The other components are our plainest, since their failure would be blamed on the subject.
Overrides choices_around(const Subject& subject) {
  const Kind kind = subject.listing.kind;
  const bool has_cpu = std::ranges::any_of(subject.catalog->listings(), [](const auto& listing) {
    return listing.kind == Kind::backend && listing.name == "cpu";
  });
  Overrides job{{"backend.name", has_cpu ? "cpu" : "reference"},
                {"data.name", "files"},
                {"scheduler.name", "constant"}};
  if (kind != Kind::model) {
    job.insert(job.end(), {{"model.layers", "2"}, {"model.width", "32"}, {"model.heads", "2"}});
  }
  const bool has_its_data = std::ranges::any_of(subject.overrides, [](const Setting& setting) {
    return setting.key == "data.name" || setting.key.starts_with("data.mix.");
  });
  if (kind != Kind::data && !has_its_data) {
    const bool takes_text = needs_of(subject).records == RecordKind::sequences;
    job.emplace_back("data.train", (takes_text ? text_in : records_in)(subject.scratch));
  }
  if (!subject.teacher().empty()) {
    job.emplace_back("objective." + needs_of(subject).teacher_option, subject.teacher());
  }
  if (kind != Kind::checkpointer) {
    job.emplace_back("checkpoint.every", std::to_string(Subject::halfway));
  } else {
    Options options("checkpoint");
    subject.factory().declare(options);
    if (options.find("local_dir") != nullptr) {
      job.emplace_back("checkpoint.local_dir", subject.scratch / "local");
    }
  }
  const std::string section = kind == Kind::checkpointer ? "checkpoint"
                              : kind == Kind::transform  ? "transform.0"
                                                         : std::string(name_of(kind));
  job.emplace_back(section + ".name", subject.listing.name);
  return job;
}

}  // namespace

Settings Subject::settings(const Overrides& more) const {
  Settings all;
  const auto add = [&all](const Overrides& some) {
    for (const auto& [key, text] : some) {
      all.push_back(parse_override(key, text));
    }
  };
  add({{"run.steps", std::to_string(steps)},
       {"run.threads", "1"},
       {"run.deterministic", "true"},
       {"precision.dtype", "fp32"},
       {"data.sequence_length", "16"},
       {"data.batch_size", "8"},
       {"eval.every", "1"},
       {"eval.batches", "4"},
       {"log.tensorboard", "false"}});
  add(choices_around(*this));
  all.insert(all.end(), overrides.begin(), overrides.end());
  add(more);
  return all;
}

std::vector<std::string> Subject::plugin_arguments() const {
  std::vector<std::string> words;
  words.reserve(plugins.size());
  for (const std::filesystem::path& plugin : plugins) {
    words.push_back("--plugin=" + plugin.string());
  }
  return words;
}

std::vector<std::string> Subject::arguments(const Overrides& more) const {
  std::vector<std::string> words = plugin_arguments();
  for (const Setting& setting : settings(more)) {
    words.push_back(std::format("--{}={}", setting.key, setting.text));
  }
  return words;
}

ChosenComponent Subject::chosen_in(Configuration& configuration) const {
  return listing.kind == Kind::transform ? configuration.transforms().front()
                                         : configuration.component(listing.kind);
}

std::filesystem::path Subject::teacher() const {
  return needs_of(*this).teacher_option.empty() ? "" : scratch / "teacher";
}

void Subject::skip_if_exporter() const {
  if (Instance<Component>(*this)->as<ModelExporter>() != nullptr) {
    throw Skip("it only exports models");
  }
}

void require(bool holds, const std::string& otherwise) {
  if (!holds) {
    throw Error(otherwise);
  }
}

}  // namespace trainer::kit
