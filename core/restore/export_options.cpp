#include "restore/export_options.h"

#include <span>
#include <vector>

#include <trainer/api/data.h>

#include "config/configuration.h"
#include "loop/setting_filter.h"
#include "restore/tokenizer_source.h"

namespace trainer {
namespace {

// The data source checks the options and knows the tokens, so that no exporter has to.
void add_tokenizer(Settings settings, Catalog& catalog, OptionValues& options) {
  settings.insert(settings.end(), {parse_override("checkpoint.name", "none"),
                                   parse_override("backend.name", "reference")});
  Configuration configuration(settings, catalog);
  const auto data = configuration.component(Kind::data).create<DataSource>();
  const Tokenizer& tokenizer = *data->tokenizer();
  for (const Setting& setting :
       tokenizer_settings(parse_settings(configuration.to_toml(), "the tokenizer's options", {}))) {
    options[setting.key] = setting.value;
  }
  const std::vector<int64_t> opening = tokenizer.encode("");
  const std::vector<int64_t> ends = tokenizer.end_tokens();
  options[ModelExporter::opening_tokens] = Value::List(opening.begin(), opening.end());
  options[ModelExporter::opening_text] = tokenizer.decode(opening);
  options[ModelExporter::end_tokens] = Value::List(ends.begin(), ends.end());
  if (!ends.empty()) {
    options[ModelExporter::end_text] = tokenizer.decode(std::span(ends).first(1));
  }
}

}  // namespace

OptionValues options_to_export(FoundCheckpoint& checkpoint, const Settings& overrides,
                               CheckpointFinder& finder, Catalog& catalog) {
  const Settings told = checkpoint.settings();
  OptionValues options{{"run.init_from", absolute(checkpoint.path()).string()}};
  for (const Setting& setting :
       settings_under(told, {"model.", "data.sequence_length", "run.init_from"})) {
    options[setting.key] = setting.value;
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
    for (const Setting& setting : settings_under(overrides, {"data.chat.", "data.end_token"})) {
      refuse(setting, "it has no effect without data.tokenizer");
    }
  }
  return options;
}

}  // namespace trainer
