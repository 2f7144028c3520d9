#include "loader/plugin_library.h"

#include <algorithm>
#include <format>
#include <list>
#include <string>
#include <utility>

#include <boost/dll/shared_library.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer {
namespace {

constexpr const char* entry_point = "trainer_plugin_init";

class Registrations final : public Registry {
 public:
  void add_component(Kind kind, std::string_view name, std::string_view summary, Declare declare,
                     Create create) override {
    factories.push_back({.kind = kind,
                         .name = sdk::lower_case(name),
                         .summary = std::string(summary),
                         .declare = declare,
                         .create = create});
  }

  void fail(const char* why) noexcept override { failure = why; }

  std::vector<ComponentFactory> factories;
  std::string failure = "it gave no reason";
};

decltype(trainer_plugin_init)& find_entry_point(const std::filesystem::path& file) {
  namespace dll = boost::dll;
  try {
    // Never closed: that would pull the code from under objects that a plugin has made.
    static auto* const libraries = new std::list<dll::shared_library>;
    const auto* library =
        &libraries->emplace_back(file, dll::load_mode::rtld_now | dll::load_mode::rtld_local);
    if (library->has(entry_point)) {
      return library->get<int(Registry*) noexcept>(entry_point);
    }
  } catch (const std::system_error& error) {
    // Boost wraps the dynamic loader's reason in its own words and an error code that says nothing.
    constexpr std::string_view opening = "(dlerror: ";
    std::string_view reason = error.what();
    if (const size_t start = reason.find(opening); start != std::string_view::npos) {
      reason.remove_prefix(start + opening.size());
      reason = reason.substr(0, reason.rfind(')'));
    }
    throw Refusal(std::string(reason));
  }
  throw Refusal(
      std::format("it lacks the entry point {}; define it with TRAINER_PLUGIN", entry_point));
}

std::string describe(const std::vector<ComponentName>& components) {
  std::vector<std::string> names(components.size());
  std::ranges::transform(components, names.begin(), &ComponentName::describe);
  return names.empty() ? "nothing" : sdk::join(names, " ");
}

}  // namespace

std::vector<ComponentFactory> load_plugin(const std::filesystem::path& file,
                                          const PluginStamp& stamp) {
  Registrations registrations;
  if (find_entry_point(file)(&registrations) != 0) {
    throw Refusal("its entry point failed: " + registrations.failure);
  }

  std::vector<ComponentName> registered;
  for (ComponentFactory& factory : registrations.factories) {
    factory.file = file;
    registered.push_back({factory.kind, factory.name});
  }
  std::ranges::sort(registered);
  if (registered != stamp.components) {
    throw Refusal(std::format(
        "its stamp announces {} but it registers {}; correct COMPONENTS in trainer_add_plugin",
        describe(stamp.components), describe(registered)));
  }
  return std::move(registrations.factories);
}

}  // namespace trainer
