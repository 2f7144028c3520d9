#include "settings/inherited_settings.h"

#include <algorithm>
#include <format>
#include <optional>
#include <set>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/api/tensor/model.h>

#include "assembly/auto_options.h"
#include "assembly/example_defaults.h"
#include "config/setting_filter.h"
#include "restore/checkpoint_finder.h"
#include "restore/init_from.h"
#include "restore/option_changes.h"
#include "settings/hub_names.h"
#include "settings/inherited_transforms.h"
#include "settings/tokenizer_source.h"

namespace trainer {
namespace {

constexpr const char* source_key = "run.init_from";
constexpr const char* frozen_dtype_key = "precision.frozen_dtype";

/// Whether the run resumes from a checkpoint of its own, after starting from this source.
bool has_left_source(const BegunRun& begun, const Setting& source) {
  const Setting* before = setting_of(begun.recorded, source_key);
  return begun.resumes && before != nullptr && is_same_source(path_in(*before), path_in(source));
}

/// Returns the smallest type that holds the source's matrices exactly. Adapters do not count.
std::string exact_dtype(const CheckpointReader& source) {
  std::set<DType> types;
  for (const StoredArray& array : source.arrays()) {
    if (array.path.front() == "model" && array.path.back().ends_with("weight") &&
        array.shape.size() > 1) {
      types.insert(array.dtype);
    }
  }
  if (types == std::set{DType::bfloat16}) {
    return "bf16";
  }
  return types == std::set{DType::float16} ? "fp16" : "fp32";
}

/// The source may be gone while other hosts have the run's checkpoints.
Settings settings_to_inherit(const Settings& settings, const BegunRun& begun, Catalog& catalog,
                             ModelHub::Need need) {
  Configuration configuration(settings, catalog);
  const auto own = configuration.component(Kind::checkpointer).create<Checkpointer>();
  CheckpointFinder finder(catalog, settings_under(settings, {"model."}), own.get());
  try {
    const std::string& path = configuration.core("run").string("init_from");
    FoundCheckpoint source =
        need == ModelHub::Need::weights ? finder.open(path) : finder.open_config(path);
    Settings told = settings_with_own_tokenizer(source);
    const std::string packing = source.packing_of_base();
    told.push_back({.key = frozen_dtype_key,
                    .value = packing.empty() ? exact_dtype(source.ours()) : packing,
                    .origin = origin_of_frozen_dtype});
    if (const Value size = value_in(told, "model.vocab_size"); !size.empty()) {
      told.push_back({.key = "model.vocab_size", .value = size, .origin = origin_of_vocabulary});
    }
    return told;
  } catch (const Error& error) {
    if (begun.recorded.empty()) {
      throw Refusal(std::format("{}: {}{}", source_key, error.what(),
                                hub_advice(settings, source_key, finder)));
    }
    return begun.recorded;
  }
}

/// `mine` has the options of the model by now.
std::optional<int64_t> longest_default_sequence(const Settings& theirs, const Settings& mine,
                                                Catalog& catalog) {
  const Value length = value_in(theirs, "data.sequence_length");
  const auto trained = length.holds<int64_t>() ? std::optional(length.integer()) : std::nullopt;
  try {
    const auto section = read_section("model", mine, catalog);
    return section->component().create<Model>()->longest_default_sequence(trained);
  } catch (const Refusal& refusal) {
    log::debug(refusal.what());  // The run refuses it again when it creates its model.
    return trained;
  }
}

void inherit_model(const Settings& theirs, Settings& mine, Catalog& catalog) {
  // The checkpoint's sizes would override all that these two choose.
  if (disagree_on("model.name", mine, theirs) || disagree_on("model.preset", mine, theirs)) {
    return;
  }
  mine = settings_under(theirs, {"model."}) + mine;
  // A published model's whole context would rarely fit in memory.
  constexpr int64_t most_tokens = 1024;
  if (const std::optional<int64_t> length = longest_default_sequence(theirs, mine, catalog)) {
    mine.insert(mine.begin(), {.key = "data.sequence_length",
                               .value = std::min(*length, most_tokens),
                               .origin = origin_of_inherited_length});
  }
}

}  // namespace

Settings with_inherited_model(const Settings& settings, const BegunRun& begun, Catalog& catalog,
                              ModelHub::Need need) {
  const bool has_source = !value_in(settings, source_key).empty();
  if (!has_source && !tokenizer_path(settings)) {
    return settings;
  }
  CheckpointFinder finder(catalog, {});
  Settings all = settings;
  if (is_tokenizer_gone(all)) {
    resolve_hub_name(all, tokenizer_key, finder, ModelHub::Need::tokenizer, &begun);
  }
  const Setting* tokenizer = setting_of(all, tokenizer_key);
  bool keeps_its_tokenizer = tokenizer != nullptr && is_kept(tokenizer->origin);
  if (has_source) {
    resolve_hub_name(all, source_key, finder, need, &begun);
    // What has become of the source since must not change a run that no longer needs it.
    const bool has_left = has_left_source(begun, *setting_of(all, source_key));
    const Settings theirs =
        has_left ? begun.recorded : settings_to_inherit(all, begun, catalog, need);
    if (has_left) {
      all = settings_under(theirs, {"data.sequence_length"}) + all;
    }
    keeps_its_tokenizer |= has_left && !tells_tokenizer(all);
    inherit_model(theirs, all, catalog);
    inherit_transforms(theirs, all, catalog);
    all = settings_under(theirs, {frozen_dtype_key}) + all;
    inherit_tokenizer(theirs, all);
  }
  const Original original = begun.dir.empty() ? Original::same : compare_with_copy(all, begun.dir);
  if (original == Original::gone || (original == Original::changed && keeps_its_tokenizer)) {
    log::warning(std::format(
        "{} at {}, so the run continues with its own copy",
        original == Original::gone ? "there is no tokenizer" : "the tokenizer has changed",
        value_in(all, tokenizer_key).string()));
    use_tokenizer_copy(all, begun.dir);
  } else if (original == Original::amended && keeps_its_tokenizer) {
    use_tokenizer_copy(all, begun.dir);
  } else if (const Value dir = value_in(all, "checkpoint.dir");
             begun.resumes && dir.holds<std::string>() && is_tokenizer_gone(all)) {
    use_tokenizer_in_bucket(all, dir.string());
  }
  resolve_tokenizer_name(all, finder);
  return all;
}

void check_init_options(Configuration& configuration) {
  const Options& run = configuration.core("run");
  if (!run.has("init_from")) {
    for (const char* key : {"init_states", "init_strict"}) {
      if (run.value(key) != run.find(key)->default_value()) {
        run.refuse(key, "it has no effect without run.init_from");
      }
    }
    return;
  }
  if (run.strings("init_states").empty()) {
    run.refuse("init_states", "name at least one state, or leave out run.init_from");
  }
}

void require_learning_rate(Configuration& configuration) {
  const Options& run = configuration.core("run");
  const Options& optimizer = *configuration.component(Kind::optimizer).options;
  if (run.has("init_from") && optimizer.find("lr") != nullptr && !optimizer.was_set("lr")) {
    run.refuse(
        "init_from",
        "set optimizer.lr too, since the default learning rate would ruin most trained models");
  }
}

}  // namespace trainer
