// Messages as a template gets them, with their texts marked so that they can be found in its
// output.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "jinja/value.h"

namespace trainer::data::tokenizing {

struct Turns {
  struct Turn {
    std::string role;
    bool has_calls = false;
  };
  /// What a mark's source stands for.
  struct Source {
    enum class Kind { content, reasoning, callee, arguments };

    size_t turn = 0;
    Kind kind = Kind::content;
    /// It lies in the messages.
    const nlohmann::ordered_json* value = nullptr;
  };

  /// Throws a jinja::Fault if they nest too deeply.
  explicit Turns(const nlohmann::ordered_json& messages);

  std::vector<Turn> turns;
  /// One for each turn.
  std::vector<jinja::Object> objects;
  std::vector<Source> sources;
};

}  // namespace trainer::data::tokenizing
