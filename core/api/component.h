// What all eight kinds of plugin share.
//
// A plugin's source keeps compiling (docs/reference/compatibility.md), so these headers only grow:
// by a virtual function with a default body, by a field with a default at the end of its struct, or
// by a value of an enum. Members under "For the host" are not for plugins, and may change.
#pragma once

#include <string_view>

namespace trainer {

enum class Kind { backend, optimizer, scheduler, checkpointer, model, data, transform, objective };
constexpr int kinds_of_plugin = static_cast<int>(Kind::objective) + 1;

std::string_view name_of(Kind kind);

class Component {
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
