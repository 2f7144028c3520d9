#include "jinja/operators.h"

#include <algorithm>
#include <iterator>

#include "unicode.h"

namespace trainer::data::tokenizing::jinja {
namespace {

/// Small enough that no sum or product of two overflows.
int64_t small_number(const Object& object) {
  constexpr int64_t largest = int64_t{1} << 31;
  if (object.number() > largest || object.number() < -largest) {
    object.refuse("computes with too large");
  }
  return object.number();
}

int64_t calculate(std::string_view sign, int64_t left, int64_t right) {
  if (sign == "+" || sign == "-" || sign == "*") {
    return sign == "+" ? left + right : sign == "-" ? left - right : left * right;
  }
  if (sign == "/" || right == 0) {
    throw Fault("it divides with /, or by zero");
  }
  // Python rounds down.
  const int64_t remainder = (left % right + right) % right;
  return sign == "%" ? remainder : (left - remainder) / right;
}

bool is_ordered(std::string_view sign, const Object& left, const Object& right) {
  const auto order = left.is_number() ? left.number() <=> right.number()
                                      : left.as_text().view() <=> right.as_text().view();
  return order == 0 ? sign.ends_with('=') : (order < 0) == sign.starts_with('<');
}

Object joined_lists(const Object& left, const Object& right) {
  std::vector<Object> items = left.elements();
  std::ranges::copy(right.elements(), std::back_inserter(items));
  return Object::list(std::move(items));
}

/// The bytes of the characters from `start` to `stop`.
std::string_view characters_of(std::string_view text, int64_t start, int64_t stop) {
  const auto after = [](std::string_view rest, int64_t count) {
    return without_leading(rest, [&count](char32_t) { return count-- > 0; });
  };
  text = after(text, start);
  return text.substr(0, text.size() - after(text, stop - start).size());
}

}  // namespace

Object operate(std::string_view sign, const Object& left, const Object& right, Budget& budget) {
  if (sign == "==" || sign == "!=") {
    budget.spend(std::min(left.weight(), right.weight()));
    return Object::boolean((left == right) == (sign == "=="));
  }
  budget.spend(left.weight() + right.weight());
  if (sign == "in") {
    return Object::boolean(right.contains(left));
  }
  if (sign.starts_with('<') || sign.starts_with('>')) {
    return Object::boolean(is_ordered(sign, left, right));
  }
  if (sign == "~" || (sign == "+" && left.is(Object::Type::text))) {
    Text sum = left.printed();
    sum += sign == "~" ? right.printed() : right.as_text();
    return Object::text(std::move(sum));
  }
  if (sign == "+" && left.is(Object::Type::list) && right.is(Object::Type::list)) {
    return joined_lists(left, right);
  }
  if (sign == "*" && left.is(Object::Type::text)) {
    Text repeated;
    for (int64_t count = right.number(); count > 0; --count) {
      budget.spend(left.weight());
      repeated += left.as_text();
    }
    return Object::text(std::move(repeated));
  }
  return Object::integer(calculate(sign, small_number(left), small_number(right)));
}

Object slice_of(const Object& object, const Object& start, const Object& stop, const Object& step) {
  const int64_t stride = step.is(Object::Type::none) ? 1 : small_number(step);
  const bool is_text = object.is(Object::Type::text);
  const bool can_slice = is_text ? stride == 1 : object.is(Object::Type::list) && stride != 0;
  if (!can_slice) {
    object.refuse("takes this slice of");
  }
  const int64_t length = object.length();
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto bound = [&](const Object& given, bool is_high_by_default) {
    if (given.is(Object::Type::none)) {
      return lowest + (is_high_by_default ? length : 0);
    }
    const int64_t index = small_number(given);
    return std::clamp(index < 0 ? index + length : index, lowest, lowest + length);
  };
  const int64_t first = bound(start, stride < 0);
  const int64_t end = bound(stop, stride > 0);
  if (is_text) {
    const Text& text = object.as_text();
    return Object::text(text.piece(characters_of(text.view(), first, end)));
  }
  std::vector<Object> items;
  for (int64_t index = first; stride > 0 ? index < end : index > end; index += stride) {
    items.push_back(object.at(Object::integer(index)));
  }
  return Object::list(std::move(items));
}

}  // namespace trainer::data::tokenizing::jinja
