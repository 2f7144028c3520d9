#include "settings/inherited_transforms.h"

#include <algorithm>
#include <format>
#include <map>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "config/setting_filter.h"
#include "settings/former_values.h"
#include "update/transforms.h"

namespace trainer {
namespace {

std::string prefix_of(size_t index) {
  return std::format("transform.{}.", index);
}

Settings renumbered(const Settings& settings, size_t from, size_t to) {
  Settings entry = settings_under(settings, {prefix_of(from)});
  for (Setting& setting : entry) {
    setting.key.replace(0, prefix_of(from).size(), prefix_of(to));
  }
  return entry;
}

bool adds_parameters(Settings only_transform, Catalog& catalog) {
  try {
    Configuration configuration(without_a_machine(std::move(only_transform), catalog), catalog);
    return configuration.transforms().at(0).create<Transform>()->adds_parameters();
  } catch (const Refusal& refusal) {
    log::debug(refusal.what());  // If it does add parameters, loading will name them.
    return false;
  }
}

/// Returns the index of the entry with this name and `earlier` namesakes, and adds it if need be.
size_t place_among(std::vector<std::string>& names, const std::string& name, int earlier) {
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index] == name && earlier-- == 0) {
      return index;
    }
  }
  names.push_back(name);
  return names.size() - 1;
}

/// The rows that an adapter has trained are stored in the order of this list, so stated tokens can
/// only join its end.
void keep_trained_tokens(const Settings& inherited, Settings& mine) {
  const auto is_the_list = [](const Setting& setting) {
    return setting.key.starts_with("transform.") &&
           setting.key.ends_with(".trainable_token_indices");
  };
  const auto items = [](const Value& value) {
    return value.holds<Value::List>() ? value.list() : Value::List{value};
  };
  const auto theirs = std::ranges::find_if(inherited, is_the_list);
  for (Setting& setting : mine) {
    if (theirs != inherited.end() && is_the_list(setting) && !items(setting.value).empty()) {
      const Value::List trained = items(theirs->value);
      Value::List all = trained;
      std::ranges::copy_if(items(setting.value), std::back_inserter(all),
                           [&](const Value& id) { return std::ranges::count(trained, id) == 0; });
      setting.value = all;
    }
  }
}

}  // namespace

Settings stored_transforms(const Settings& stored, Catalog& catalog) {
  Settings settings = settings_under(stored, {"transform."});
  const size_t count = transform_names(settings).size();
  for (size_t index = 0; index < count; ++index) {
    add_former_values(settings, std::format("transform.{}", index), Kind::transform, catalog);
  }
  return settings;
}

void inherit_transforms(const Settings& stored, Settings& mine, Catalog& catalog) {
  const Settings theirs = stored_transforms(stored, catalog);
  const std::vector<std::string> their_names = transform_names(theirs);
  std::vector<std::string> names = transform_names(mine);
  std::map<std::string, int> seen;
  Settings inherited;
  for (size_t index = 0; index < their_names.size(); ++index) {
    if (const std::string& name = their_names[index];
        adds_parameters(renumbered(theirs, index, 0), catalog)) {
      std::ranges::move(renumbered(theirs, index, place_among(names, name, seen[name]++)),
                        std::back_inserter(inherited));
    }
  }
  for (size_t index = 0; !inherited.empty() && index < names.size(); ++index) {
    inherited.push_back(parse_override(prefix_of(index) + "name", names[index]));
  }
  keep_trained_tokens(inherited, mine);
  mine.insert(mine.begin(), inherited.begin(), inherited.end());
}

}  // namespace trainer
