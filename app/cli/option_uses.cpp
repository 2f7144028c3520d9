#include "cli/option_uses.h"

#include <algorithm>
#include <format>
#include <iterator>
#include <memory>
#include <vector>

#include <trainer/api/error.h>

#include "config/section.h"
#include "config/setting_filter.h"
#include "restore/checkpoint_finder.h"
#include "settings/tokenizer_source.h"

namespace trainer {
namespace {

bool runs_the_model(OptionUse use) {
  return use == OptionUse::evaluating || use == OptionUse::generating;
}

/// The components that may declare a key of this section. Any checkpointer may turn out to be the
/// one that reads a checkpoint.
std::vector<std::unique_ptr<Section>> components_of(const CoreSection& section, OptionUse use,
                                                    const Settings& choices, Catalog& catalog) {
  if (section.kind == Kind::checkpointer && use != OptionUse::checking_coordinates) {
    return all_checkpoint_sections(catalog);
  }
  std::vector<std::unique_ptr<Section>> found;
  if (section.kind == Kind::model || section.kind == Kind::data ||
      section.kind == Kind::objective) {
    const std::string name(section.name);
    const Setting* choice = setting_of(choices, name + ".name");
    found.push_back(
        read_section(name, choice != nullptr ? Settings{*choice} : Settings(), catalog));
  }
  return found;
}

/// A key that nothing declares counts as its section does, and is refused later as unknown.
bool has_effect(const Setting& setting, OptionUse use, const Settings& choices, Catalog& catalog) {
  const auto [table, key] = split_first(setting.key);
  const auto section = std::ranges::find(core_sections(), table, &CoreSection::name);
  if (section == core_sections().end()) {
    return table == "transform" && (runs_the_model(use) || use == OptionUse::checking_coordinates);
  }
  const bool uses_tokenizer =
      use == OptionUse::generating || use == OptionUse::converting || use == OptionUse::tokenizing;
  const bool by_default = std::ranges::count(section->uses, use) > 0 ||
                          (uses_tokenizer && !tokenizer_settings({setting}).empty());
  if (const auto core = read_core_options(table, {}, {}); core->find(key) != nullptr) {
    return core->find(key)->affects(use, by_default);
  }
  std::vector<bool> answers;
  for (const auto& candidate : components_of(*section, use, choices, catalog)) {
    if (const Option* option = candidate->component().options->find(key)) {
      answers.push_back(option->affects(use, by_default));
    }
  }
  return answers.empty() ? by_default : std::ranges::any_of(answers, std::identity());
}

}  // namespace

Settings settings_for(OptionUse use, const Settings& settings, Catalog& catalog,
                      const Settings& stored) {
  const Settings choices = stored + settings;
  Settings found;
  std::ranges::copy_if(settings, std::back_inserter(found), [&](const Setting& setting) {
    return use != OptionUse::nothing && has_effect(setting, use, choices, catalog);
  });
  return found;
}

void check_overrides(OptionUse use, const Invocation& invocation, const Settings& stored) {
  Settings idle = invocation.line.overrides;
  const Settings used = settings_for(use, idle, *invocation.catalog, stored);
  std::erase_if(idle, [&](const Setting& setting) {
    // People describe a model with the options that they train it with, so those only get a
    // warning.
    return setting_of(used, setting.key) != nullptr ||
           (runs_the_model(use) && setting.key.starts_with("model."));
  });
  refuse_as_idle(idle);
}

void refuse_as_idle(const Settings& overrides) {
  if (!overrides.empty()) {
    throw Refusal(
        std::format("--{} has no effect on this command; leave it out", overrides.front().key));
  }
}

}  // namespace trainer
