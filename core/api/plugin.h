// A plugin's entry point:
//
//   TRAINER_PLUGIN(registry) {
//     registry.add<Signum>("signum", "Steps by the sign of the momentum");
//   }
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <string_view>

#include <trainer/api/component.h>
#include <trainer/api/export.h>
#include <trainer/api/options.h>

namespace trainer {

class Registry {
 public:
  using Declare = void (*)(Options&);
  using Create = std::unique_ptr<Component> (*)(Options&);

  /// `T` has `static void declare_options(Options&)` and a constructor from `Options&`. The
  /// constructor checks the options; it opens no file and allocates nothing large.
  template <class T>
  void add(std::string_view name, std::string_view summary) {
    add_component(T::kind, name, summary, &T::declare_options,
                  [](Options& options) -> std::unique_ptr<Component> {
                    return std::make_unique<T>(options);
                  });
  }

  virtual void add_component(Kind kind, std::string_view name, std::string_view summary,
                             Declare declare, Create create) = 0;
  /// For the host: says why the entry point failed.
  virtual void fail(const char* why) noexcept = 0;

 protected:
  ~Registry() = default;
};

/// Keeps exceptions from leaving the C entry point.
inline int register_plugin(Registry& registry, void (*add_components)(Registry&)) noexcept {
  try {
    add_components(registry);
    return 0;
  } catch (const std::exception& error) {
    registry.fail(error.what());
  } catch (...) {
    registry.fail("an unknown exception");
  }
  return 1;
}

}  // namespace trainer

/// Returns 0 once the plugin's components are registered.
extern "C" TRAINER_API int trainer_plugin_init(trainer::Registry* host) noexcept;

#define TRAINER_PLUGIN(registry)                                         \
  static void trainer_add_components(trainer::Registry&);                \
  extern "C" int trainer_plugin_init(trainer::Registry* host) noexcept { \
    return trainer::register_plugin(*host, &trainer_add_components);     \
  }                                                                      \
  static void trainer_add_components(trainer::Registry&(registry))
