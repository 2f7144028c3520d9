#include "settings/former_values.h"

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/api/options.h>

namespace trainer {

void add_former_values(Settings& stored, const std::string& table, Kind kind, Catalog& catalog) {
  const Value name = value_in(stored, table + ".name");
  if (!name.holds<std::string>()) {
    return;
  }
  Options declared(table);
  try {
    catalog.load(kind, name.string()).declare(declared);
  } catch (const Refusal& refusal) {
    log::debug(refusal.what());  // Whoever needs the component says so.
  }
  for (const Option* option : declared.declared()) {
    if (const std::string key = table + '.' + option->name();
        !option->former_value().empty() && setting_of(stored, key) == nullptr) {
      stored.push_back({.key = key,
                        .value = option->former_value(),
                        .origin = "the default when the checkpoint was saved"});
    }
  }
}

}  // namespace trainer
