#include "settings/export_options.h"

#include <algorithm>
#include <format>
#include <span>
#include <vector>

#include <trainer/api/data.h>
#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/api/scheduler.h>
#include <trainer/api/tokenizer_files.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/layout_options.h>

#include "config/configuration.h"
#include "config/setting_filter.h"
#include "settings/tokenizer_source.h"

namespace trainer {
namespace {

/// The model refuses what it would in a run.
void check_model_overrides(const Settings& settings, Catalog& catalog) {
  Configuration configuration(without_a_machine(settings_under(settings, {"model."}), catalog),
                              catalog);
  configuration.component(Kind::model).create<Component>();
}

void check_fits(const Tokenizer& tokenizer, int64_t vocab_size) {
  if (tokenizer.vocab_size() <= vocab_size) {
    return;
  }
  const std::string fault = std::format("the tokenizer has {} tokens, and the model only {}",
                                        tokenizer.vocab_size(), vocab_size);
  if (std::ranges::any_of(tokenizer.end_tokens(), [&](int64_t id) { return id >= vocab_size; })) {
    throw Refusal(fault + "; name the model's own as --data.tokenizer");
  }
  log::warning(fault + ", so it cannot take every text");
}

// The data source checks the options and knows the tokens, so that no exporter has to.
void add_tokenizer(const Settings& settings, Catalog& catalog, OptionValues& options) {
  Configuration configuration(without_a_machine(settings, catalog), catalog);
  const auto data = configuration.component(Kind::data).create<DataSource>();
  const Tokenizer& tokenizer = *data->tokenizer();
  for (const Setting& setting :
       tokenizer_settings(parse_settings(configuration.to_toml(), "the tokenizer's options", {}))) {
    options[setting.key] = setting.value;
  }
  const std::vector<int64_t> opening = tokenizer.encode("");
  const std::vector<int64_t> ends = tokenizer.end_tokens();
  if (const auto size = options.find("model.vocab_size");
      size != options.end() && size->second.holds<int64_t>()) {
    check_fits(tokenizer, size->second.integer());
  }
  options[ModelExporter::tokenizer_size] = tokenizer.vocab_size();
  options[ModelExporter::opening_tokens] = Value::List(opening.begin(), opening.end());
  options[ModelExporter::opening_text] = tokenizer.decode(opening);
  options[ModelExporter::end_tokens] = Value::List(ends.begin(), ends.end());
  if (!ends.empty()) {
    options[ModelExporter::end_text] = tokenizer.decode(std::span(ends).first(1));
  }
  if (const auto* files = data->as<TokenizerFiles>()) {
    for (const auto& [name, text] : files->files_to_export()) {
      options[std::string(TokenizerFiles::option_prefix) + name] = text;
    }
    const TokenizerFiles::Contents contents = files->contents();
    options[ModelExporter::tokenizer_definition] = contents.definition;
    options[ModelExporter::chat_template] = contents.chat_template;
    options[ModelExporter::template_begin] = contents.template_begin;
    options[ModelExporter::template_end] = contents.template_end;
  }
}

/// Goes back through runs that began from one another, to the model that the first began from.
std::string first_source(std::string source, CheckpointFinder& finder) {
  constexpr int most_runs = 32;
  try {
    for (int run = 0; run < most_runs; ++run) {
      FoundCheckpoint earlier = finder.open(source);
      const Value before = earlier.stored().facts().layout.empty()
                               ? value_in(earlier.settings(), "run.init_from")
                               : Value();
      if (!before.holds<std::string>()) {
        break;
      }
      source = before.string();
    }
  } catch (const Error& error) {
    log::debug(error.what());
  }
  return source;
}

}  // namespace

OptionValues options_to_export(FoundCheckpoint& checkpoint, const Settings& overrides,
                               CheckpointFinder& finder, Catalog& catalog) {
  const Settings told = settings_with_own_tokenizer(checkpoint);
  OptionValues options{{"run.init_from", absolute(checkpoint.path()).string()}};
  for (const Setting& setting :
       settings_under(told, {"model.", "transform.", "data.sequence_length", "run.init_from"})) {
    options[setting.key] = setting.value;
  }
  if (const Value source = value_in(told, "run.init_from"); source.holds<std::string>()) {
    options["run.init_from"] = first_source(source.string(), finder);
  }
  if (!settings_under(overrides, {"model."}).empty()) {
    check_model_overrides(told + overrides, catalog);
  }
  for (const Setting& setting : settings_under(overrides, {"model."})) {
    options.try_emplace(setting.key, setting.value);
  }
  Settings tokenizer = tokenizer_settings(overrides);
  inherit_tokenizer(told, tokenizer);
  resolve_tokenizer_name(tokenizer, finder);
  if (tells_tokenizer(tokenizer)) {
    add_tokenizer(tokenizer, catalog, options);
  } else {
    for (const Setting& setting :
         settings_under(overrides, {"data.add_tokens", "data.chat.", "data.end_token"})) {
      refuse(setting, "it has no effect without data.tokenizer");
    }
  }
  return options;
}

void set_next_rate(OptionValues& options, FoundCheckpoint& checkpoint, Catalog& catalog) {
  const std::optional<int64_t> position =
      sdk::read_count(checkpoint.ours(), {"scheduler", "position"});
  if (!position || !options.contains("scheduler.name") || !options.contains("optimizer.lr")) {
    return;
  }
  try {
    Configuration configuration(
        without_a_machine(settings_under(checkpoint.settings(), {"scheduler."}), catalog), catalog);
    const auto scheduler = configuration.component(Kind::scheduler).create<Scheduler>();
    const Value steps = sdk::value_at(options, "run.steps");
    scheduler->start({.run_steps = steps.holds<int64_t>() ? steps.integer() : *position + 1});
    options["optimizer.lr"] = scheduler->value(*position, options.at("optimizer.lr").real());
  } catch (const Refusal& refusal) {
    log::warning(std::format("the export has the base learning rate, and not the schedule's: {}",
                             refusal.what()));
  }
}

}  // namespace trainer
