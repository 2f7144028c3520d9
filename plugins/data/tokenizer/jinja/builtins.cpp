#include "jinja/builtins.h"

#include <algorithm>
#include <format>

#include "jinja/operators.h"
#include "unicode.h"

namespace trainer::data::tokenizing::jinja {
namespace {

using Type = Object::Type;

[[noreturn]] void refuse_call(std::string_view kind, const Call& call) {
  throw Fault(std::format("it uses the {} {:.40} in a way that is not supported", kind, call.name));
}

/// `characters` is none for white space.
Object stripped(const Text& text, const Object& characters, std::string_view side, Budget& budget) {
  const auto is_unwanted = [&](char32_t code) {
    if (characters.is(Type::none)) {
      return is_python_space(code);
    }
    budget.spend(characters.weight());
    return code != Character::stray &&
           characters.as_text().view().find(utf8_of(code)) != std::string_view::npos;
  };
  std::string_view rest = text.view();
  rest = side == "rstrip" ? rest : without_leading(rest, is_unwanted);
  rest = side == "lstrip" ? rest : without_trailing(rest, is_unwanted);
  return Object::text(text.piece(rest));
}

/// Splits as often as the argument at `limit_index` says, or else at every separator.
std::vector<Object> split_text(const Text& text, const Call& call, size_t limit_index,
                               Budget& budget) {
  const std::string_view separator = call.arguments[1].as_text().view();
  if (separator.empty()) {
    refuse_call("method", call);
  }
  const int64_t limit =
      call.arguments.size() > limit_index ? call.arguments[limit_index].number() : -1;
  std::vector<Object> pieces;
  for (std::string_view rest = text.view();;) {
    const size_t end =
        std::ssize(pieces) == limit ? std::string_view::npos : find_in(rest, separator);
    pieces.push_back(Object::text(text.piece(rest.substr(0, end))));
    budget.spend(8 + pieces.back().weight());
    if (end == std::string_view::npos) {
      return pieces;
    }
    rest.remove_prefix(end + separator.size());
  }
}

Object joined_texts(const std::vector<Object>& pieces, const Text& separator, Budget& budget) {
  Text result;
  for (const Object& piece : pieces) {
    budget.spend(separator.weight());
    if (&piece != pieces.data()) {
      result += separator;
    }
    result += piece.printed();
  }
  return Object::text(std::move(result));
}

bool is_case_change(const Call& call) {
  return call.is("upper", 1) || call.is("lower", 1) || call.is("title", 1) ||
         call.is("capitalize", 1);
}

/// Serves for the names of roles. Beyond those the rules differ, and lengths change.
Object recased(const Text& text, const Call& call) {
  std::string bytes(text.view());
  for (char& byte : bytes) {
    const bool is_alphabetic = byte > 0 && is_letter(byte);
    if ((byte & 0x80) != 0 || (call.name == "title" && !is_alphabetic)) {
      refuse_call("filter", call);
    }
    const bool is_upper = call.name == "upper" || (call.name != "lower" && &byte == bytes.data());
    byte = !is_alphabetic ? byte : static_cast<char>(is_upper ? byte & ~0x20 : byte | 0x20);
  }
  return Object::text(Text(std::move(bytes), text.marks()));
}

Object call_text_method(const Text& text, const Call& call, Budget& budget) {
  const std::vector<Object>& given = call.arguments;
  if (call.is("strip", 1, 2) || call.is("lstrip", 1, 2) || call.is("rstrip", 1, 2) ||
      call.is("trim", 1, 2)) {
    return stripped(text, given.size() > 1 ? given[1] : Object::none(), call.name, budget);
  }
  if (call.is("startswith", 2)) {
    return Object::boolean(text.view().starts_with(given[1].as_text().view()));
  }
  if (call.is("endswith", 2)) {
    return Object::boolean(text.view().ends_with(given[1].as_text().view()));
  }
  if (call.is("split", 2, 3)) {
    return Object::list(split_text(text, call, 2, budget));
  }
  if (call.is("replace", 3, 4)) {
    return joined_texts(split_text(text, call, 3, budget), given[2].as_text(), budget);
  }
  if (call.is("join", 2)) {
    return joined_texts(given[1].elements(), text, budget);
  }
  if (!is_case_change(call)) {
    refuse_call("method", call);
  }
  return recased(text, call);
}

Object entries_of(const Object& map) {
  std::vector<Object> entries;
  for (const Object& key : map.elements()) {
    entries.push_back(Object::list({key, map.at(key)}));
  }
  return Object::list(std::move(entries));
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
Object selected(const Call& call, Budget& budget) {
  const size_t test_index = call.name.ends_with("attr") ? 2 : 1;
  std::vector<Object> kept;
  for (const Object& item : call.arguments[0].elements()) {
    Call test{.arguments = {test_index == 2 ? item.at(call.arguments[1]) : item}};
    bool passes = test.arguments[0].is_true();
    if (call.arguments.size() > test_index) {
      test.name = call.arguments[test_index].as_text().view();
      test.arguments.insert(test.arguments.end(), call.arguments.begin() + test_index + 1,
                            call.arguments.end());
      passes = call_test(test, budget);
    }
    if (passes == call.name.starts_with("select")) {
      kept.push_back(item);
    }
  }
  return Object::list(std::move(kept), Type::generator);
}

Object call_list_filter(const Call& call, Budget& budget) {
  const std::vector<Object>& given = call.arguments;
  if (call.is("select", 1, 3) || call.is("reject", 1, 3) || call.is("selectattr", 2, 4) ||
      call.is("rejectattr", 2, 4)) {
    return selected(call, budget);
  }
  if (call.is("first", 1) || call.is("last", 1)) {
    return Object::list(given[0].elements()).at(Object::integer(call.name == "first" ? 0 : -1));
  }
  if (call.is("list", 1)) {
    return Object::list(given[0].elements());
  }
  if (call.is("join", 1, 2)) {
    return joined_texts(given[0].elements(), given.size() > 1 ? given[1].printed() : Text(),
                        budget);
  }
  if (call.is("reverse", 1) && !given[0].is(Type::text)) {
    std::vector<Object> items = given[0].elements();
    std::ranges::reverse(items);
    return Object::list(std::move(items), Type::generator);
  }
  if (call.name != "map" || given.size() != 1 || call.keywords.size() != 1 ||
      call.keywords[0].first != "attribute") {
    refuse_call("filter", call);
  }
  std::vector<Object> items = given[0].elements();
  for (Object& item : items) {
    item = item.at(call.keywords[0].second);
  }
  return Object::list(std::move(items), Type::generator);
}

void pay_for_arguments(const Call& call, Budget& budget) {
  for (const Object& argument : call.arguments) {
    budget.spend(argument.weight());
  }
}

}  // namespace

Object call_function(const Call& call, Budget& budget) {
  const std::vector<Object>& given = call.arguments;
  if (call.is("raise_exception", 1)) {
    throw Objection(std::format("{:.300}", given[0].printed().view()));
  }
  if (call.name == "strftime_now") {
    throw Fault("it puts today's date into each chat, so no run could be repeated");
  }
  if ((call.name == "namespace" || call.name == "dict") && given.empty()) {
    return Object::map(call.keywords, call.name == "dict" ? Type::map : Type::name_space);
  }
  if (!call.is("range", 1, 3) || (given.size() == 3 && given[2].number() == 0)) {
    refuse_call("function", call);
  }
  const Object& stop = given[given.size() == 1 ? 0 : 1];
  const Object step = given.size() == 3 ? given[2] : Object::integer(1);
  std::vector<Object> numbers;
  for (Object next = given.size() == 1 ? Object::integer(0) : given[0];
       step.number() > 0 ? next.number() < stop.number() : next.number() > stop.number();
       next = operate("+", next, step, budget)) {
    budget.spend(4);
    numbers.push_back(next);
  }
  return Object::list(std::move(numbers));
}

Object call_method(const Call& call, Budget& budget) {
  const Object& self = call.arguments[0];
  if (self.is(Type::map) && call.is("get", 2, 3)) {
    const Object fallback = call.arguments.size() == 3 ? call.arguments[2] : Object::none();
    return self.contains(call.arguments[1]) ? self.at(call.arguments[1]) : fallback;
  }
  pay_for_arguments(call, budget);
  if (self.is(Type::map) && call.is("items", 1)) {
    return entries_of(self);
  }
  if (!self.is(Type::text)) {
    refuse_call("method", call);
  }
  return call_text_method(self.as_text(), call, budget);
}

Object call_filter(const Call& call, Budget& budget) {
  const Object& self = call.arguments[0];
  if (call.is("length", 1) || call.is("count", 1)) {
    budget.spend(self.is(Type::text) ? self.weight() : 1);
    return Object::integer(self.length());
  }
  if (call.is("default", 1, 3) || call.is("d", 1, 3)) {
    const bool replaces_false = call.arguments.size() == 3 && call.arguments[2].is_true();
    const Object fallback = call.arguments.size() > 1 ? call.arguments[1] : Object::text("");
    return self.is(Type::undefined) || (replaces_false && !self.is_true()) ? fallback : self;
  }
  pay_for_arguments(call, budget);
  if (call.is("string", 1)) {
    return Object::text(self.printed());
  }
  if (call.is("items", 1) && self.is(Type::map)) {
    return entries_of(self);
  }
  if (call.is("trim", 1, 2) || call.is("replace", 3, 4) || is_case_change(call)) {
    return call_text_method(self.printed(), call, budget);
  }
  budget.spend(self.is(Type::text) ? 8 * self.as_text().view().size() : 0);
  return call_list_filter(call, budget);
}

bool call_test(const Call& call, Budget& budget) {
  const Object& self = call.arguments[0];
  if (call.is("equalto", 2) || call.is("eq", 2) || call.is("==", 2)) {
    return operate("==", self, call.arguments[1], budget).is_true();
  }
  if (call.is("ne", 2) || call.is("!=", 2) || call.is("in", 2)) {
    return operate(call.name == "in" ? "in" : "!=", self, call.arguments[1], budget).is_true();
  }
  if (call.is("even", 1) || call.is("odd", 1)) {
    return (self.number() % 2 == 0) == (call.name == "even");
  }
  const bool is_sequence =
      self.is(Type::text) || self.is(Type::list) || self.is(Type::map) || self.is(Type::undefined);
  const std::initializer_list<std::pair<std::string_view, bool>> outcomes{
      {"defined", !self.is(Type::undefined)},
      {"undefined", self.is(Type::undefined)},
      {"none", self.is(Type::none)},
      {"boolean", self.is(Type::boolean)},
      {"true", self.is(Type::boolean) && self.is_true()},
      {"false", self.is(Type::boolean) && !self.is_true()},
      {"integer", self.is(Type::integer)},
      {"number", self.is_number()},
      {"string", self.is(Type::text)},
      {"mapping", self.is(Type::map)},
      {"sequence", is_sequence},
      {"iterable", is_sequence || self.is(Type::generator)}};
  for (const auto& [name, outcome] : outcomes) {
    if (call.is(name, 1)) {
      return outcome;
    }
  }
  refuse_call("test", call);
}

}  // namespace trainer::data::tokenizing::jinja
