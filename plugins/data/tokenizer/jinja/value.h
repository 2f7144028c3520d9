// The values of Jinja's expressions, with Python's meaning. Copies share their contents.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/text.h"

namespace trainer::data::tokenizing::jinja {

class Object {
 public:
  enum class Type {
    undefined,
    none,
    boolean,
    integer,
    huge_integer,  ///< From 2^63 to 2^64. It can only be printed and compared for equality.
    floating,
    text,
    list,
    generator,  ///< A list that is true even if it is empty.
    map,
    name_space,  ///< The one type that can change. Nothing holds one, so there are no cycles.
    function,    ///< A macro or a method that is named and not called. It is defined, and true.
    clock,       ///< `strftime_now`.
  };

  /// How far lists and dicts may nest.
  static constexpr int deepest = 64;

  Object() = default;
  static Object none() { return {Type::none, 0}; }
  static Object boolean(bool value) { return {Type::boolean, value ? 1 : 0}; }
  static Object integer(int64_t value) { return {Type::integer, value}; }
  static Object unsigned_integer(uint64_t value);
  static Object floating(double value);
  static Object function() { return {Type::function, 1}; }
  /// The value for the variable `strftime_now`, which then formats this time, as UTC.
  static Object clock(int64_t seconds_since_1970) { return {Type::clock, seconds_since_1970}; }
  static Object text(Text value);
  /// What the filter `safe` makes: `+` escapes the HTML in any plain string that it joins to it.
  static Object markup(Text value);
  static Object text(std::string_view value) { return text(Text(std::string(value))); }
  static Object list(std::vector<Object> items, Type type = Type::list);
  static Object tuple(std::vector<Object> items);
  static Object map(const std::vector<std::pair<std::string, Object>>& entries,
                    Type type = Type::map);

  bool is(Type type) const { return type_ == type; }
  bool is_integer() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_integer() || is(Type::floating); }
  bool is_markup() const { return is(Type::text) && number_ != 0; }
  bool is_tuple() const { return is(Type::list) && number_ != 0; }
  bool is_true() const;

  // These throw a Fault for an object of the wrong type.
  int64_t number() const;
  double as_float() const;
  const Text& as_text() const;
  /// As Python's `str`.
  Text printed() const;
  /// What a loop over it gives.
  std::vector<Object> elements() const;
  /// The keys of a dict with their values, in order.
  std::vector<std::pair<std::string, Object>> entries() const;
  int64_t length() const;
  /// `object[key]`; undefined if there is none.
  Object at(const Object& key) const;
  Object at(std::string_view name) const;
  /// `object.name`, for which a method comes before an item.
  Object attribute(std::string_view name) const;
  /// The value in a dict or a namespace, or null.
  const Object* find(std::string_view name) const;
  bool contains(const Object& other) const;
  void set(const std::string& name, const Object& value) const;

  bool operator==(const Object& other) const;

  /// Bounds the work of going through it once.
  size_t weight() const;
  [[noreturn]] void refuse(std::string_view action) const;

 private:
  struct Items;

  Object(Type type, int64_t number) : type_(type), number_(number) {}
  bool has_method(std::string_view name) const;
  void account_for(const Object& item) const;

  Type type_ = Type::undefined;
  /// Also the bits of a float, and whether a string is markup or a list a tuple.
  int64_t number_ = 0;
  std::shared_ptr<const Text> text_;
  std::shared_ptr<Items> items_;
};

/// Ends a template that works too long or makes too much.
class Budget {
 public:
  explicit Budget(size_t steps) : left_(steps) {}

  void spend(size_t steps) {
    if (steps > left_) {
      throw Fault("it takes too many steps");
    }
    left_ -= steps;
  }

 private:
  size_t left_;
};

}  // namespace trainer::data::tokenizing::jinja
