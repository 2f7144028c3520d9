#include "jinja/builtins.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <ctime>
#include <format>
#include <optional>

#include "jinja/list_filters.h"
#include "jinja/operators.h"
#include "jinja/printing.h"
#include "jinja/string_methods.h"
#include "unicode.h"

namespace trainer::data::tokenizing::jinja {
namespace {

using Type = Object::Type;

Object pairs_of(const Object& map) {
  std::vector<Object> pairs;
  for (const auto& [key, value] : map.entries()) {
    pairs.push_back(Object::tuple({Object::text(key), value}));
  }
  return Object::list(std::move(pairs));
}

/// `dict` and `namespace`.
Object made_of_keywords(const Call& call, Budget& budget) {
  std::vector<std::pair<std::string, Object>> entries;
  for (const Object& original : call.arguments) {
    budget.spend(original.weight());
    entries = original.entries();
  }
  entries.insert(entries.end(), call.keywords.begin(), call.keywords.end());
  return Object::map(entries, call.name == "dict" ? Type::map : Type::name_space);
}

Object formatted_time(const Object& clock, const Text& format) {
  if (!clock.is(Type::clock)) {
    throw Fault("it puts today's date into each chat, so no run could be repeated");
  }
  const std::time_t seconds = clock.number();
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  // The leading space tells an empty result from one that is too long.
  const std::string pattern = std::format(" {}", format.view());
  std::array<char, 256> bytes{};
  const size_t size = std::strftime(bytes.data(), bytes.size(), pattern.c_str(), &parts);
  if (size == 0) {
    throw Fault("it formats too long a date");
  }
  return Object::text(std::string_view(bytes.data() + 1, size - 1));
}

template <class Number>
std::optional<Number> number_in(const Object& object) {
  if (!object.is(Type::text)) {
    return std::nullopt;
  }
  std::string_view digits =
      without_trailing(without_leading(object.as_text().view(), is_python_space), is_python_space);
  digits.remove_prefix(digits.starts_with('+') ? 1 : 0);
  Number number{};
  const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), number);
  return stop == digits.end() && error == std::errc() ? std::optional(number) : std::nullopt;
}

/// `int` and `float`.
Object as_number(const Call& call) {
  const Object& self = call.arguments[0];
  if (self.is(Type::undefined) || self.is(Type::huge_integer)) {
    self.refuse("makes a number of");
  }
  const std::optional<double> value = self.is_number() ? self.as_float() : number_in<double>(self);
  if (call.name == "float") {
    return value ? Object::floating(*value) : call.bind({{"default", Object::floating(0)}})[0];
  }
  Object fallback = call.bind({{"default", Object::integer(0)}})[0];
  if (const auto exact = self.is_integer() ? self.number() : number_in<int64_t>(self)) {
    return Object::integer(*exact);
  }
  if (!value || std::isnan(*value)) {
    return fallback;
  }
  if (std::abs(*value) >= 0x1p63) {
    throw Fault("it computes too large an integer");
  }
  return Object::integer(static_cast<int64_t>(*value));
}

Object as_json(const Call& call, Budget& budget) {
  const std::vector<Object> given = call.bind({{"ensure_ascii", Object::boolean(false)},
                                               {"indent", Object::none()},
                                               {"separators", Object::none()},
                                               {"sort_keys", Object::boolean(false)}});
  JsonStyle style{.escapes_non_ascii = given[0].is_true(), .sorts_keys = given[3].is_true()};
  if (!given[1].is(Type::none)) {
    const Object indent =
        given[1].is_integer() ? operate("*", Object::text(" "), given[1], budget) : given[1];
    style.indent = indent.as_text().view();
    style.after_item = ",";
  }
  if (!given[2].is(Type::none)) {
    style.after_item = given[2].at(Object::integer(0)).as_text().view();
    style.after_key = given[2].at(Object::integer(1)).as_text().view();
  }
  return Object::text(json_text(call.arguments[0], style, budget));
}

void pay_for_arguments(const Call& call, Budget& budget) {
  for (const Object& argument : call.arguments) {
    budget.spend(argument.weight());
  }
  for (const auto& [keyword, argument] : call.keywords) {
    budget.spend(argument.weight());
  }
}

}  // namespace

std::vector<Object> Call::bind(
    std::initializer_list<std::pair<std::string_view, Object>> parameters) const {
  std::vector<Object> values(arguments.begin() + 1, arguments.end());
  size_t named = 0;
  while (values.size() < parameters.size()) {
    const auto& [parameter, fallback] = parameters.begin()[values.size()];
    const auto given =
        std::ranges::find(keywords, parameter, &std::pair<std::string, Object>::first);
    named += given == keywords.end() ? 0 : 1;
    values.push_back(given == keywords.end() ? fallback : given->second);
  }
  if (values.size() > parameters.size() || named < keywords.size()) {
    refuse();
  }
  return values;
}

void Call::refuse() const {
  throw Fault(std::format("it uses {:.40} in a way that is not supported", name));
}

Object call_function(const Call& call, const Object& callee, Budget& budget) {
  const std::vector<Object>& given = call.arguments;
  if ((call.name == "namespace" || call.name == "dict") && given.size() <= 1) {
    return made_of_keywords(call, budget);
  }
  pay_for_arguments(call, budget);
  if (call.is("raise_exception", 1)) {
    throw Objection(std::format("{:.300}", given[0].printed().view()));
  }
  if (call.is("strftime_now", 1)) {
    return formatted_time(callee, given[0].as_text());
  }
  if (!call.is("range", 1, 3) || (given.size() == 3 && given[2].number() == 0)) {
    call.refuse();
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
    const Object& key = call.arguments[1];
    const Object* found = key.is(Type::text) ? self.find(key.as_text().view()) : nullptr;
    return found != nullptr ? *found : fallback;
  }
  pay_for_arguments(call, budget);
  if (self.is(Type::text)) {
    return call_string_method(self.as_text(), call, budget);
  }
  if (!self.is(Type::map)) {
    self.refuse(std::format("calls {:.40} on", call.name));
  }
  if (call.is("items", 1)) {
    return pairs_of(self);
  }
  if (!call.is("keys", 1) && !call.is("values", 1)) {
    call.refuse();
  }
  std::vector<Object> items;
  for (const auto& [key, value] : self.entries()) {
    items.push_back(call.name == "keys" ? Object::text(key) : value);
  }
  return Object::list(std::move(items));
}

Object call_filter(const Call& call, Budget& budget) {
  const Object& self = call.arguments[0];
  if (call.is("length", 1) || call.is("count", 1)) {
    budget.spend(self.is(Type::text) ? self.weight() : 1);
    return Object::integer(self.length());
  }
  if (call.name == "default" || call.name == "d") {
    const std::vector<Object> given =
        call.bind({{"default_value", Object::text("")}, {"boolean", Object::boolean(false)}});
    return self.is(Type::undefined) || (given[1].is_true() && !self.is_true()) ? given[0] : self;
  }
  if (std::optional<Object> result = call_list_filter(call, budget)) {
    return *std::move(result);
  }
  pay_for_arguments(call, budget);
  if (call.name == "tojson") {
    return as_json(call, budget);
  }
  if (call.is("string", 1)) {
    return self.is(Type::text) ? self : Object::text(self.printed());
  }
  if (call.is("safe", 1)) {
    return Object::markup(self.printed());
  }
  if (call.name == "int" || call.name == "float") {
    return as_number(call);
  }
  if (call.is("items", 1)) {
    return Object::list(self.is(Type::undefined) ? self.elements() : pairs_of(self).elements(),
                        Type::generator);
  }
  return call_string_filter(self.printed(), call, budget);
}

bool call_test(const Call& call, Budget& budget) {
  const Object& self = call.arguments[0];
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 10> comparisons{
      {{"equalto", "=="},
       {"eq", "=="},
       {"ne", "!="},
       {"lt", "<"},
       {"lessthan", "<"},
       {"le", "<="},
       {"gt", ">"},
       {"greaterthan", ">"},
       {"ge", ">="},
       {"in", "in"}}};
  for (const auto& [name, sign] : comparisons) {
    if (call.is(name, 2) || call.is(sign, 2)) {
      return operate(sign, self, call.arguments[1], budget).is_true();
    }
  }
  // Only of these is there one each in Python.
  for (const Type type : {Type::boolean, Type::none}) {
    if (call.is("sameas", 2) && call.arguments[1].is(type)) {
      return self.is(type) && self == call.arguments[1];
    }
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
      {"integer", self.is(Type::integer) || self.is(Type::huge_integer)},
      {"float", self.is(Type::floating)},
      {"number", self.is_number() || self.is(Type::huge_integer)},
      {"string", self.is(Type::text)},
      {"mapping", self.is(Type::map)},
      {"sequence", is_sequence},
      {"iterable", is_sequence || self.is(Type::generator)}};
  for (const auto& [name, outcome] : outcomes) {
    if (call.is(name, 1)) {
      return outcome;
    }
  }
  call.refuse();
}

}  // namespace trainer::data::tokenizing::jinja
