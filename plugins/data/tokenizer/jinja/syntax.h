// The syntax tree of a Jinja template, and its parser.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "jinja/value.h"

namespace trainer::data::tokenizing::jinja {

/// An expression or a statement. The comments list the children.
struct Node {
  enum class Kind {
    constant,
    variable,
    list,         ///< The items.
    tuple,        ///< The same.
    map,          ///< Each key and its value.
    item,         ///< The object and the key.
    attribute,    ///< The object.
    slice,        ///< The object, start, stop and step.
    call,         ///< The arguments.
    method,       ///< The object, then the arguments.
    filter,       ///< The same.
    test,         ///< The same.
    negation,     ///< The operand of `not`.
    both,         ///< The operands of `and`.
    either,       ///< The operands of `or`.
    operation,    ///< Two operands.
    comparisons,  ///< The operands, each but the first with its operator as the keyword.
    choice,       ///< The condition, then the two outcomes. Serves as a statement too.
    capture,      ///< A statement, whose output is the value.

    sequence,       ///< The statements.
    print,          ///< An expression.
    loop,           ///< The names, the items, their condition, the body and what follows `else`.
    assignment,     ///< The names and the value.
    member_change,  ///< The namespace and the value.
    macro,          ///< The default of each parameter, then the body.
    leave_loop,
    next_item,
  };

  Kind kind = Kind::constant;
  /// Of the variable, function, operator or member.
  std::string name;
  std::vector<Node> children;
  /// Of a constant.
  Object value;
  /// The name under which it is passed, if it is an argument: "**" for a dict of them.
  std::string keyword;
  int height = 1;
};

/// Throws a Fault. Filters and their like are looked up only when they run, so a branch that is
/// never taken may use any.
Node parse(std::string_view source);

}  // namespace trainer::data::tokenizing::jinja
