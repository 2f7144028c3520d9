// Runs a parsed Jinja template.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "jinja/syntax.h"

namespace trainer::data::tokenizing::jinja {

using Variables = std::map<std::string, Object, std::less<>>;

/// Throws a Fault or an Objection. A template reaches nothing but `variables`, and its steps are
/// limited in proportion to their size. To give it a date, set `strftime_now` to an
/// `Object::clock`.
Text render(const Node& root, Variables variables);

}  // namespace trainer::data::tokenizing::jinja
