// What all seven kinds of plugin share.
//
// How these headers stay compatible (docs/compatibility.md has the promises):
//  - A class that plugins implement never changes. A new ability is a new interface, found through
//    `query`.
//  - A struct or class marked "host-owned" is created only by the host and reaches plugins by
//    reference, so it may grow at its end. Plugins neither copy nor construct it.
//  - Every other struct is frozen. An enum may grow at its end.
//  - Members under "For the host" are not for plugins, and may change.
#pragma once

#include <string_view>

#include <trainer/api/export.h>

namespace trainer {

enum class Kind { backend, optimizer, scheduler, checkpointer, model, data, transform };

TRAINER_API std::string_view name_of(Kind kind);

class TRAINER_API Component {
 public:
  Component() = default;
  Component(const Component&) = delete;
  Component& operator=(const Component&) = delete;
  virtual ~Component() = default;

  /// The optional interface with this versioned id, or null.
  virtual void* query(std::string_view /*id*/) noexcept { return nullptr; }

  template <class Interface>
  Interface* as() noexcept {
    return static_cast<Interface*>(query(Interface::id));
  }
};

}  // namespace trainer
