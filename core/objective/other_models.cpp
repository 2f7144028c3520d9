#include "objective/other_models.h"

#include <algorithm>
#include <format>

#include <c10/util/ScopeExit.h>

#include <trainer/api/log.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/file.h>

#include "config/setting_filter.h"
#include "network/network.h"
#include "state/run_folder.h"
#include "state/same_everywhere.h"
#include "update/transforms.h"

namespace trainer {
namespace {

/// Whatever is wrong with a model is the fault of the option that names it.
template <class Action>
auto blaming(const Options& options, const std::string& option, const Action& action) {
  try {
    return action();
  } catch (const Refusal& refusal) {
    options.refuse(option, refusal.what());
  } catch (const Damage& damage) {
    options.refuse(option, damage.what());
  }
}

/// Whether all that trains has been added by transforms, and adds nothing yet.
bool trains_only_idle_additions(const Assembly& assembly, const Settings& of_source) {
  const std::vector<std::string> inherited = transform_names(of_source);
  int64_t trained =
      std::ranges::count_if(assembly.network().graph().parameters(), &Parameter::trainable);
  for (const Transforms::Member& member : assembly.transforms().members()) {
    if (!member.transform->begins_without_effect() ||
        std::ranges::count(inherited, member.name) > 0) {
      return false;
    }
    trained -= std::ranges::count_if(member.additions, &Parameter::trainable);
  }
  return trained == 0 && !assembly.transforms().members().empty();
}

void toggle_products(const ModelGraph& graph) {
  for (const Block* block : graph.blocks()) {
    std::ranges::for_each(block->sites, &Site::toggle_products);
  }
}

}  // namespace

OtherModels::OtherModels(const Assembly& assembly, ObjectiveSetting setting)
    : assembly_(assembly),
      needs_(assembly.objective_needs()),
      options_(*assembly.configuration().component(Kind::objective).options),
      setting_(std::move(setting)),
      scalars_(scalars_under(root, setting_.scalars)),
      are_weights_initial_(setting_.scalars.empty() && assembly.purpose() == Purpose::training),
      finder_(*setting_.catalog, {}) {}

bool OtherModels::is_named(const std::string& option) const {
  return !option.empty() && options_.has(option);
}

std::string OtherModels::recorded(const std::string& key) const {
  const auto found = scalars_.find({key});
  return found != scalars_.end() ? found->second.string() : "";
}

// Kept scores may come from the main network too, and must have the same bits.
Purpose OtherModels::purpose_of(const std::string& role) const {
  return role == "reference" && needs_.new_tokens == 0 ? Purpose::evaluation : Purpose::generation;
}

FoundCheckpoint OtherModels::open(const std::string& role, const std::string& path) {
  if (setting_.only_plans) {
    return finder_.open_config(path);
  }
  // The run that `path` names may have gone on since.
  const std::string before = recorded(role + "_source");
  const bool is_pinned = !before.empty() && sdk::is_present(before) && sdk::is_inside(before, path);
  FoundCheckpoint source = finder_.open(is_pinned ? before : path);
  const std::string digest = digest_of_weights(source);
  if (const std::string expected = recorded(role + "_digest");
      !expected.empty() && digest != expected) {
    const std::string change =
        std::format("{} has other weights than the run's {} had{}", source.path().string(), role,
                    source.path() == before ? "" : ", in " + before);
    if (assembly_.purpose() == Purpose::training &&
        !assembly_.configuration().core("run").boolean("accept_changes")) {
      throw Refusal(change + "; use that model, or set run.accept_changes=true");
    }
    log::warning(change);
    scalars_.erase({role + "_identity"});
  }
  scalars_[{role + "_source"}] = source.path().string();
  scalars_[{role + "_digest"}] = digest;
  return source;
}

std::unique_ptr<FrozenModel> OtherModels::declare_named(const std::string& role,
                                                        const std::string& option,
                                                        const Settings& more) {
  return blaming(options_, option, [&] {
    sources_.erase(role);
    FoundCheckpoint& source =
        sources_.emplace(role, open(role, options_.string(option))).first->second;
    auto model = std::make_unique<FrozenModel>(
        assembly_, *setting_.catalog, setting_.settings_to_run(source) + more, purpose_of(role));
    model->check_beside(assembly_);
    return model;
  });
}

Settings OtherModels::settings_as_begun() const {
  const Settings all =
      !setting_.run_settings.empty()
          ? setting_.run_settings
          : parse_settings(assembly_.configuration().to_toml(), "the run's options", {});
  Settings settings =
      settings_under(all, {"model.", "transform.", "run.init_from", "run.init_strict"});
  if (const Value format = value_in(all, "precision.frozen_dtype");
      format.holds<std::string>() && packing_named(format.string()) != Packing::none) {
    settings.push_back(*setting_of(all, "precision.frozen_dtype"));
  }
  return settings;
}

// A later start may find the source gone, and needs it only for records that are new to the run.
void OtherModels::settle_initial_reference() {
  const Options& run = assembly_.configuration().core("run");
  const auto is_within = [&] {
    return trains_only_idle_additions(
        assembly_, run.has("init_from") ? finder_.open_config(run.string("init_from")).settings()
                                        : Settings());
  };
  if (blaming(run, "init_from", is_within)) {
    scalars_[{"reference_is_within"}] = "true";
  } else if (run.has("init_from")) {
    blaming(run, "init_from", [&] { open("reference", run.string("init_from")); });
  }
}

// A checkpoint whose run needed no reference has recorded none.
void OtherModels::require_known_beginning() const {
  const Value source = value_in(settings_as_begun(), "run.init_from");
  if (source.empty() ? assembly_.purpose() != Purpose::training
                     : sdk::is_present(RunFolder::identity_file(source.string()))) {
    throw Refusal(std::format(
        "this objective needs a reference model, and {}; name one as {}.{}",
        source.empty() ? "this checkpoint began from none"
                       : source.string() + " may have trained on since this run began from it",
        options_.section(), needs_.reference_option));
  }
}

void OtherModels::declare_reference() {
  if (is_named(needs_.reference_option)) {
    reference_ = declare_named("reference", needs_.reference_option, {});
    return;
  }
  Settings settings = settings_as_begun();
  try {
    if (const Value path = value_in(settings, "run.init_from"); !path.empty()) {
      settings.push_back(
          {.key = "run.init_from", .value = open("reference", path.string()).path().string()});
    }
  } catch (const Error& error) {
    throw Refusal(
        std::format("the reference is the model as the run began, but {}. A copy of it "
                    "can be named as {}.{}",
                    error.what(), options_.section(), needs_.reference_option));
  }
  reference_ = std::make_unique<FrozenModel>(assembly_, *setting_.catalog, settings,
                                             purpose_of("reference"));
}

size_t OtherModels::declare() {
  size_t bytes = 0;
  if (const std::string& option = needs_.teacher_option; !option.empty()) {
    if (!options_.has(option)) {
      throw Refusal(std::format("this objective needs a teacher; name its folder as {}.{}",
                                options_.section(), option));
    }
    Settings format;
    if (const std::string& dtype = needs_.teacher_dtype_option; is_named(dtype)) {
      format.push_back({.key = "precision.frozen_dtype",
                        .value = options_.value(dtype),
                        .origin = options_.section() + '.' + dtype});
    }
    teacher_ = declare_named("teacher", option, format);
    bytes += teacher_->network().weight_bytes();
  }
  if (needs_.reference_option.empty()) {
    return bytes;
  }
  if (is_named(needs_.reference_option)) {
    scalars_.erase({"reference_is_within"});
    declare_reference();
  } else if (are_weights_initial_) {
    settle_initial_reference();
  } else if (reference_identity().empty()) {
    require_known_beginning();
  }
  // Samples are new in every step, so their reference cannot be computed ahead.
  if (needs_.new_tokens > 0 && !is_reference_within()) {
    if (!reference_) {
      declare_reference();
    }
    bytes += reference_->network().weight_bytes();
  }
  if (reference_identity().empty()) {
    sdk::Hasher hasher;
    hasher.update(std::format("{} {} {}", recorded("reference_digest"), assembly_.seed(),
                              assembly_.configuration().core("precision").string("dtype")));
    for (const Setting& setting : settings_as_begun()) {
      hasher.update(setting.key).update(setting.value.empty() ? "" : setting.value.to_toml());
    }
    scalars_[{"reference_identity"}] = hasher.hex_digest();
  }
  return bytes;
}

void OtherModels::load() {
  for (const std::string role : {"teacher", "reference"}) {
    require_same_files(assembly_.world(), role + " model",
                       "the digest " + recorded(role + "_digest"));
  }
  if (teacher_) {
    blaming(options_, needs_.teacher_option, [&] { teacher_->load(sources_.at("teacher")); });
    sources_.erase("teacher");
  }
  if (reference_ && needs_.new_tokens > 0) {
    load_reference();
  }
}

void OtherModels::load_reference() {
  if (!reference_) {
    declare_reference();
  }
  if (const auto source = sources_.extract("reference")) {
    blaming(options_, needs_.reference_option, [&] { reference_->load(source.mapped()); });
  } else {
    reference_->load_as_begun(*setting_.catalog);
  }
  is_reference_loaded_ = true;
}

std::vector<const ModelGraph*> OtherModels::graphs() const {
  std::vector<const ModelGraph*> all{&assembly_.network().graph()};
  if (teacher_) {
    all.push_back(&teacher_->network().graph());
  }
  return all;
}

void OtherModels::with_reference(const std::function<void(Network&)>& use) {
  Network& main = assembly_.network();
  if (is_reference_within()) {
    toggle_products(main.graph());
    const auto bring_back = c10::make_scope_exit([&] { toggle_products(main.graph()); });
    use(main);
  } else if (!reference_ && are_weights_initial_ && !is_named(needs_.reference_option)) {
    use(main);
  } else {
    if (!is_reference_loaded_) {
      load_reference();
    }
    use(reference_->network());
  }
}

void OtherModels::release_reference() {
  reference_.reset();
  sources_.erase("reference");
  is_reference_loaded_ = false;
}

}  // namespace trainer
