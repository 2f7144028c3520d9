// The functions, methods, filters and tests that chat templates use. Each of
// these throws a Fault for a name or an argument that it does not know, and never guesses.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/value.h"

namespace trainer::data::tokenizing::jinja {

struct Call {
  std::string_view name;
  /// For all but a function, the first is the object that it applies to.
  std::vector<Object> arguments;
  std::vector<std::pair<std::string, Object>> keywords;

  /// Whether it has this name, no keywords, and so many arguments.
  bool is(std::string_view wanted, size_t fewest, size_t most) const {
    return name == wanted && keywords.empty() && arguments.size() >= fewest &&
           arguments.size() <= most;
  }
  bool is(std::string_view wanted, size_t count) const { return is(wanted, count, count); }

  /// The values of the parameters that follow the object, by place, by keyword or by default.
  std::vector<Object> bind(
      std::initializer_list<std::pair<std::string_view, Object>> parameters) const;
  [[noreturn]] void refuse() const;
};

/// `callee` is the variable of that name.
Object call_function(const Call& call, const Object& callee, Budget& budget);
Object call_method(const Call& call, Budget& budget);
Object call_filter(const Call& call, Budget& budget);
bool call_test(const Call& call, Budget& budget);

}  // namespace trainer::data::tokenizing::jinja
