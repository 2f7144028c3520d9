#include "sources.h"

#include <algorithm>
#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/io/text.h>

#include <trainer/sdk/io/url.h>
#include "files/file_list.h"

#include "hub/entry.h"
#include "records/columns.h"

namespace trainer::data {
namespace {

/// The host compares fingerprints, so data may move.
Option& declare_paths(Options& options, const char* name, const char* help) {
  return options.declare(name, OptionType::path, help)
      .list()
      .words(sdk::with_bucket_urls({hub_prefix}))
      .on_resume(OnResume::harmless);
}

Option& declare_format(Options& options, OnResume rule) {
  return options
      .declare("format", OptionType::choice, "The format of files that have no identifying header")
      .words(
          {"auto", "text", "jsonl", "json", "chat", "csv", "tsv", "parquet", "arrow", "u16", "u32"})
      .on_resume(rule);
}

/// The fingerprint guards a resume against any change of it that matters.
Option& declare_encoding(Options& options) {
  return options
      .declare("encoding", OptionType::string,
               "The encoding of text with no byte-order mark; \"bytes\" keeps invalid UTF-8")
      .on_resume(OnResume::harmless);
}

void declare_subset(Options& options, OnResume rule) {
  options
      .declare("subset", OptionType::string,
               "The ranges of the sequences to use, as fractions: \"0-0.1,0.5-1\"")
      .on_resume(rule);
}

void declare_entry(Options& options, OnResume rule) {
  options.declare("name", OptionType::string, "Its name in the evaluation results")
      .by_default_from("that of its first path")
      .on_resume(OnResume::harmless);
  declare_format(options, rule).by_default_from("data.format");
  declare_encoding(options).by_default_from("data.encoding");
  declare_subset(options, rule);
  Columns::declare_options(options);
}

void declare_member(Options& options) {
  declare_paths(options, "train", "Files, folders or globs");
  options
      .declare("weight", OptionType::real,
               "Its share of the sequences, relative to the other sources' weights")
      .at_least(0)
      .at_most(1e18)
      .by_default(1.0)
      .on_resume(OnResume::guarded);
  declare_entry(options, OnResume::guarded);
}

void declare_evaluation_set(Options& options) {
  declare_paths(options, "eval", "Files, folders or globs");
  declare_entry(options, OnResume::harmless);
}

Source source_in(const Options& options, const char* key, const Options& data) {
  const Options& with_format = options.has("format") ? options : data;
  Source source{
      .option = std::format("{}.{}", options.section(), key),
      .selection = {.entries = options.strings(key),
                    .format = with_format.string("format"),
                    .encoding = encoding_in(options.has("encoding") ? options : data),
                    .use = key == std::string_view("train") ? Use::training : Use::evaluation,
                    .detection = data.is("detect", "name") ? Detection::name : Detection::content,
                    .as_listed = data.boolean("as_listed")},
      .format_options = &with_format,
      .options = &options};
  const std::vector<std::string>& entries = source.selection.entries;
  if (options.has(key) && entries.empty()) {
    options.refuse(key, "the list is empty; name some text, or remove the option");
  }
  if (std::ranges::count(entries, "synthetic") > 0) {
    options.refuse(key, "synthetic data stands alone; a file of that name is ./synthetic");
  }
  return source;
}

std::optional<Subset> subset_in(const Options& options) {
  if (!options.has("subset")) {
    return std::nullopt;
  }
  std::optional<Subset> subset = Subset::parse(options.string("subset"));
  if (!subset) {
    options.refuse("subset", "it takes ranges that rise from 0 to 1, as in \"0.1-0.35,0.8-1\"");
  }
  return subset;
}

void add_entries(const Options& data, const char* tables, const char* key,
                 std::vector<Source>& sources) {
  const auto is_taken = [&](const std::string& name) {
    return std::ranges::count(sources, name, &Source::name) > 0;
  };
  for (const Tables::Entry& entry : data.tables(tables)) {
    const Options& options = *entry.options;
    if (!options.has(key)) {
      throw Refusal(std::format("{} needs `{}`, to name its files", options.section(), key));
    }
    Source source = source_in(options, key, data);
    source.subset = subset_in(options);
    source.weight = options.find("weight") != nullptr ? options.real("weight") : 1;
    source.name = label_of(options.has("name") ? options.string("name") : options.strings(key)[0]);
    if (options.has("name") && (source.name != options.string("name") || is_taken(source.name))) {
      options.refuse("name", "it must be unique, and of letters, digits, _ and -");
    }
    while (is_taken(source.name)) {
      source.name += std::format("-{}", sources.size());
    }
    if (source.weight > 0) {
      sources.push_back(std::move(source));
    }
  }
}

void check_synthetic(const Options& options) {
  for (const Option* option : options.declared()) {
    const std::string& name = option->name();
    const bool is_idle = name == "train" || options.value(name) == option->default_value() ||
                         options.value(name) == option->former_value() ||
                         (name == "eval_fraction" && options.real(name) == 0);
    if (!is_idle) {
      options.refuse(name, "this has no effect on synthetic data; remove it");
    }
  }
  if (!options.tables("eval_set").empty()) {
    options.refuse("train", "data.eval_set has no effect on synthetic data; remove it");
  }
}

}  // namespace

std::string encoding_in(const Options& options) {
  const std::optional<std::string> encoding = sdk::find_encoding(options.string("encoding"));
  if (!encoding) {
    options.refuse("encoding",
                   "no such encoding is known; try windows-1252, latin1, UTF-16LE, "
                   "Shift_JIS, GB18030 or another of iconv's names");
  }
  return *encoding;
}

void Sources::declare_options(Options& options) {
  declare_paths(options, "train", "Data to train on: files, folders or globs")
      .words(sdk::with_bucket_urls({"synthetic", hub_prefix}))
      .per_host()
      .by_default_from("the program's own manual and headers");
  declare_subset(options, OnResume::guarded);
  options.declare_tables("mix", "Instead of train: a mixture of sources, sampled by weight")
      .declare = declare_member;
  declare_paths(options, "eval", "Validation data: files, folders or globs").per_host();
  options
      .declare_tables("eval_set", "Instead of eval: several validation sets, each reported by name")
      .declare = declare_evaluation_set;
  options
      .declare(
          "eval_fraction", OptionType::real,
          "Without eval: the fraction at the end of the training data to use as the validation set")
      .by_default_from("a tenth, up to a million tokens")
      .at_least(0)
      .below(1)
      .on_resume(OnResume::guarded)
      .solves(RunProblem::no_validation_set, "set data.eval or data.eval_fraction");
  HubEntry::declare_options(options);
  declare_format(options, OnResume::guarded).by_default("auto").also_for(OptionUse::tokenizing);
  declare_encoding(options)
      .by_default("UTF-8")
      .formerly(sdk::raw_bytes)
      .also_for(OptionUse::tokenizing);
  // The fingerprint guards a resume against any change of these that matters.
  options
      .declare("detect", OptionType::choice,
               "Whether to tell records, tables and READMEs from plain text by content or by file "
               "name, unless format says")
      .words({"content", "name"})
      .by_default("content")
      .formerly("name")
      .on_resume(OnResume::harmless)
      .also_for(OptionUse::tokenizing);
  options
      .declare("as_listed", OptionType::boolean,
               "Read the files exactly as listed, even validation and test splits, duplicates and "
               "an incomplete set of shards")
      .by_default(false)
      .formerly(true)
      .on_resume(OnResume::harmless)
      .also_for(OptionUse::tokenizing);
}

Sources::Sources(Options& options) {
  const auto refuse_beside = [&](const char* key, const char* tables) {
    if (options.has(key) && !options.tables(tables).empty()) {
      options.refuse(key, std::format("there is [[data.{}]] too; move this into an entry", tables));
    }
  };
  refuse_beside("train", "mix");
  refuse_beside("subset", "mix");
  refuse_beside("eval", "eval_set");
  if (options.is("train", "synthetic")) {
    check_synthetic(options);
    return;
  }
  if (options.tables("mix").empty()) {
    training.push_back(source_in(options, "train", options));
    training.back().subset = subset_in(options);
  }
  add_entries(options, "mix", "train", training);
  if (options.tables("mix").size() == 1 && training.size() == 1) {
    options.tables("mix")[0].options->warn_of_no_effect("weight", "with no other entry");
  }
  if (training.empty()) {
    throw Refusal("every weight in [[data.mix]] is 0; raise one");
  }
  if (options.has("eval")) {
    evaluation.push_back(source_in(options, "eval", options));
  }
  add_entries(options, "eval_set", "eval", evaluation);
  if (!evaluation.empty() && options.has("eval_fraction") && options.real("eval_fraction") > 0) {
    options.refuse("eval_fraction", std::format("data.{} is set too; remove one, or set this to 0",
                                                options.has("eval") ? "eval" : "eval_set"));
  }
  for (Source& source : evaluation) {
    source.selection.options = &options;
  }
  for (Source& source : training) {
    source.selection.options = &options;
    source.selection.wants_validation = evaluation.empty() && !options.has("eval_fraction");
  }
}

}  // namespace trainer::data
