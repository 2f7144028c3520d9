// The checks that apply to every kind of component, before it does any work.
#include <cstdint>
#include <format>
#include <limits>

#include <trainer/api/error.h>

#include "kit/checks.h"

namespace trainer::kit {
namespace {

void check_declarations(const Subject& subject) {
  require(!subject.factory().summary.empty(), "it was registered with no summary");
  Options options("");
  subject.factory().declare(options);
  for (const Option* option : options.declared()) {
    doing("the option " + option->name());
    require(!option->help().empty(), "it has no help");
    const Value& by_default = option->default_value();
    if (!by_default.empty() && !option->canonical(by_default)) {
      throw Error(std::format("its default is {}, but it takes {}", by_default.to_toml(),
                              option->describe_values()));
    }
  }
}

void check_creation(const Subject& subject) {
  try {
    const Instance<Component> created(subject);
  } catch (const Refusal& refusal) {
    throw Skip(refusal.what());
  }
}

std::vector<Value> extremes_of(const Option& option) {
  constexpr int64_t most = std::numeric_limits<int64_t>::max();
  std::vector<Value> values{0,     1,      -1,    most, -most, 0.0, 1e-300,
                            1e300, -1e300, false, true, "",    "?", Value::List()};
  values.insert(values.end(), option.words().begin(), option.words().end());
  std::erase_if(values, [&](const Value& value) { return !option.canonical(value); });
  return values;
}

void check_extreme_values(const Subject& subject) {
  Options declared("");
  subject.factory().declare(declared);
  for (const Option* option : declared.declared()) {
    for (const Value& value : extremes_of(*option)) {
      doing(std::format("with {} = {} it must work or throw a Refusal", option->name(),
                        value.to_toml()));
      Configuration configuration(subject.settings(), *subject.catalog);
      const ChosenComponent chosen = subject.chosen_in(configuration);
      try {
        chosen.options->set(option->name(), value, "the kit");
        chosen.create<Component>();
      } catch (const Refusal&) {
        continue;
      }
    }
  }
}

}  // namespace

Checks first_checks() {
  return {{"loads", [](const Subject& subject) { subject.factory(); }},
          {"declares sound options", check_declarations},
          {"can be created", check_creation}};
}

Checks option_checks() {
  return {{"takes or refuses extreme values", check_extreme_values}};
}

}  // namespace trainer::kit
