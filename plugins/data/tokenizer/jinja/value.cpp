#include "jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <map>

#include "jinja/printing.h"
#include "unicode.h"

namespace trainer::data::tokenizing::jinja {
namespace {

constexpr size_t most_keys_scanned = 16;
constexpr size_t most_characters_listed = 1 << 20;

}  // namespace

struct Object::Items {
  /// Empty for a list.
  std::vector<std::string> keys;
  std::vector<Object> values;
  /// The place of each key, once there are too many to scan.
  std::map<std::string, size_t, std::less<>> places;
  size_t weight = 4;
  int depth = 1;
};

Object Object::unsigned_integer(uint64_t value) {
  return {value > INT64_MAX ? Type::huge_integer : Type::integer, static_cast<int64_t>(value)};
}

Object Object::floating(double value) {
  return {Type::floating, std::bit_cast<int64_t>(value)};
}

Object Object::markup(Text value) {
  Object object = text(std::move(value));
  object.number_ = 1;
  return object;
}

Object Object::tuple(std::vector<Object> items) {
  Object object = list(std::move(items));
  object.number_ = 1;
  return object;
}

Object Object::text(Text value) {
  Object object(Type::text, 0);
  object.text_ = std::make_shared<Text>(std::move(value));
  return object;
}

Object Object::list(std::vector<Object> items, Type type) {
  Object object(type, 0);
  object.items_ = std::make_shared<Items>();
  for (const Object& item : items) {
    object.account_for(item);
  }
  object.items_->values = std::move(items);
  return object;
}

Object Object::map(const std::vector<std::pair<std::string, Object>>& entries, Type type) {
  Object object = list({}, Type::name_space);
  for (const auto& [name, value] : entries) {
    object.set(name, value);
  }
  object.type_ = type;
  return object;
}

void Object::account_for(const Object& item) const {
  if (item.is(Type::name_space)) {
    item.refuse("stores");
  }
  items_->weight = std::min(items_->weight + 4 + item.weight(), SIZE_MAX / 1024);
  items_->depth = std::max(items_->depth, item.items_ ? item.items_->depth + 1 : 1);
  if (items_->depth > deepest) {
    throw Fault("it nests lists too deeply");
  }
}

void Object::set(const std::string& name, const Object& value) const {
  if (!is(Type::name_space)) {
    refuse("sets a member of");
  }
  account_for(value);
  items_->weight += name.size() / 16;
  if (const Object* found = find(name)) {
    items_->values[found - items_->values.data()] = value;
    return;
  }
  items_->keys.push_back(name);
  items_->values.push_back(value);
  if (items_->keys.size() > most_keys_scanned) {
    for (size_t index = items_->places.size(); index < items_->keys.size(); ++index) {
      items_->places.emplace(items_->keys[index], index);
    }
  }
}

size_t Object::weight() const {
  return text_ ? text_->weight() : items_ && !is(Type::name_space) ? items_->weight : 1;
}

void Object::refuse(std::string_view action) const {
  constexpr std::array names{"something undefined",
                             "none",
                             "a boolean",
                             "an integer",
                             "too large an integer",
                             "a float",
                             "a string",
                             "a list",
                             "a generator",
                             "a dict",
                             "a namespace",
                             "a function",
                             "a function"};
  throw Fault(std::format("it {} {}", action, names.at(static_cast<size_t>(type_))));
}

bool Object::is_true() const {
  if (is(Type::text)) {
    return !text_->view().empty();
  }
  if (is(Type::list) || is(Type::map)) {
    return !items_->values.empty();
  }
  return is(Type::floating) ? as_float() != 0 : number_ != 0 || items_ || is(Type::clock);
}

int64_t Object::number() const {
  if (!is_integer() && !is(Type::clock)) {
    refuse("needs an integer and has");
  }
  return number_;
}

double Object::as_float() const {
  if (!is_number()) {
    refuse("needs a number and has");
  }
  return is(Type::floating) ? std::bit_cast<double>(number_) : static_cast<double>(number_);
}

const Text& Object::as_text() const {
  if (!text_) {
    refuse("needs a string and has");
  }
  return *text_;
}

Text Object::printed() const {
  switch (type_) {
    case Type::undefined:
      return {};
    case Type::none:
      return Text("None");
    case Type::boolean:
      return Text(number_ != 0 ? "True" : "False");
    case Type::integer:
      return Text(std::to_string(number_));
    case Type::huge_integer:
      return Text(std::to_string(static_cast<uint64_t>(number_)));
    case Type::floating:
      return Text(python_float(as_float()));
    case Type::text:
      return *text_;
    case Type::list:
    case Type::map:
      return python_literal(*this);
    default:
      refuse("prints");
  }
}

std::vector<Object> Object::elements() const {
  std::vector<Object> all;
  if (is(Type::list) || is(Type::generator)) {
    all = items_->values;
  } else if (is(Type::map)) {
    for (const std::string& key : items_->keys) {
      all.push_back(text(key));
    }
  } else if (is(Type::text) && text_->view().size() <= most_characters_listed) {
    for (std::string_view rest = text_->view(); !rest.empty();) {
      const size_t size = first_character(rest).size;
      all.push_back(text(text_->piece(rest.substr(0, size))));
      rest.remove_prefix(size);
    }
  } else if (!is(Type::undefined)) {
    refuse("goes through");
  }
  return all;
}

std::vector<std::pair<std::string, Object>> Object::entries() const {
  if (!is(Type::map)) {
    refuse("needs a dict and has");
  }
  std::vector<std::pair<std::string, Object>> all;
  all.reserve(items_->keys.size());
  for (size_t index = 0; index < items_->keys.size(); ++index) {
    all.emplace_back(items_->keys[index], items_->values[index]);
  }
  return all;
}

int64_t Object::length() const {
  if (is(Type::text)) {
    int64_t characters = 0;
    for (std::string_view rest = text_->view(); !rest.empty(); ++characters) {
      rest.remove_prefix(first_character(rest).size);
    }
    return characters;
  }
  if (!is(Type::list) && !is(Type::map) && !is(Type::undefined)) {
    refuse("takes the length of");
  }
  return items_ ? std::ssize(items_->values) : 0;
}

const Object* Object::find(std::string_view name) const {
  if (!items_) {
    return nullptr;
  }
  if (!items_->places.empty()) {
    const auto place = items_->places.find(name);
    return place == items_->places.end() ? nullptr : &items_->values[place->second];
  }
  const size_t index = std::ranges::find(items_->keys, name) - items_->keys.begin();
  return index < items_->keys.size() ? &items_->values[index] : nullptr;
}

Object Object::at(std::string_view name) const {
  if (is(Type::undefined)) {
    refuse(std::format("reads {:.40} from", name));
  }
  const Object* found = find(name);
  return found != nullptr ? *found : has_method(name) ? function() : Object();
}

/// Those whose names data also has as keys, such as the `items` of a JSON schema.
bool Object::has_method(std::string_view name) const {
  if (is(Type::map)) {
    return name == "items" || name == "keys" || name == "values" || name == "get" || name == "copy";
  }
  return (is(Type::text) && (name == "title" || name == "format")) ||
         ((is(Type::text) || is(Type::list)) && (name == "index" || name == "count"));
}

Object Object::attribute(std::string_view name) const {
  return has_method(name) ? function() : at(name);
}

Object Object::at(const Object& key) const {
  if (!key.is_integer() || !(is(Type::list) || is(Type::text))) {
    return key.text_ ? at(key.text_->view()) : is(Type::undefined) ? at("an item") : Object();
  }
  const std::vector<Object> characters = text_ ? elements() : std::vector<Object>();
  const std::vector<Object>& all = text_ ? characters : items_->values;
  const int64_t index = key.number_ < 0 ? key.number_ + std::ssize(all) : key.number_;
  return index >= 0 && index < std::ssize(all) ? all[index] : Object();
}

bool Object::contains(const Object& other) const {
  if (is(Type::text)) {
    return find_in(text_->view(), other.as_text().view()) != std::string_view::npos;
  }
  if (is(Type::map)) {
    return other.text_ && find(other.text_->view()) != nullptr;
  }
  return std::ranges::count(elements(), other) > 0;
}

bool Object::operator==(const Object& other) const {
  if (is_number() && other.is_number()) {
    return is_integer() && other.is_integer() ? number_ == other.number_
                                              : as_float() == other.as_float();
  }
  if (type_ != other.type_) {
    return false;
  }
  if (is(Type::text)) {
    return text_->view() == other.text_->view();
  }
  if (is(Type::list)) {
    return is_tuple() == other.is_tuple() && items_->values == other.items_->values;
  }
  if (is(Type::map)) {
    return length() == other.length() && std::ranges::all_of(items_->keys, [&](const auto& key) {
             return other.find(key) != nullptr && *other.find(key) == *find(key);
           });
  }
  return number_ == other.number_ && items_ == other.items_;
}

}  // namespace trainer::data::tokenizing::jinja
