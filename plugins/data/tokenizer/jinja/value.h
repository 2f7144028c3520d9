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
    text,
    list,
    generator,  ///< A list that is true even if it is empty.
    map,
    name_space,  ///< The one type that can change. Nothing holds one, so there are no cycles.
  };

  Object() = default;
  static Object none() { return {Type::none, 0}; }
  static Object boolean(bool value) { return {Type::boolean, value ? 1 : 0}; }
  static Object integer(int64_t value) { return {Type::integer, value}; }
  static Object text(Text value);
  static Object text(std::string_view value) { return text(Text(std::string(value))); }
  static Object list(std::vector<Object> items, Type type = Type::list);
  static Object map(const std::vector<std::pair<std::string, Object>>& entries,
                    Type type = Type::map);

  bool is(Type type) const { return type_ == type; }
  bool is_number() const { return is(Type::boolean) || is(Type::integer); }
  bool is_true() const;

  // These throw a Fault for an object of the wrong type.
  int64_t number() const;
  const Text& as_text() const;
  Text printed() const;
  /// What a loop over it gives.
  std::vector<Object> elements() const;
  int64_t length() const;
  /// `object[key]`; undefined if there is none.
  Object at(const Object& key) const;
  Object at(std::string_view name) const;
  bool contains(const Object& other) const;
  void set(const std::string& name, const Object& value) const;

  bool operator==(const Object& other) const;

  /// Bounds the work of going through it once.
  size_t weight() const;
  [[noreturn]] void refuse(std::string_view action) const;

 private:
  struct Items;

  Object(Type type, int64_t number) : type_(type), number_(number) {}
  const Object* find(std::string_view name) const;
  void account_for(const Object& item) const;

  Type type_ = Type::undefined;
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
