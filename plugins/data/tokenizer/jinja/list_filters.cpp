#include "jinja/list_filters.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "jinja/operators.h"
#include "jinja/string_methods.h"

namespace trainer::data::tokenizing::jinja {
namespace {

std::vector<Object> items_of(const Object& list, Budget& budget) {
  std::vector<Object> items = list.elements();
  budget.spend(8 * items.size());
  return items;
}

/// `path` is none for the item itself, an index, or keys and indices joined by dots.
Object member_at(Object item, const Object& path, Budget& budget) {
  if (!path.is(Object::Type::text)) {
    return path.is(Object::Type::none) ? item : item.at(path);
  }
  for (const auto part : std::views::split(path.as_text().view(), '.')) {
    const std::string_view key(part.begin(), part.end());
    budget.spend(1 + key.size() / 16 + (item.is(Object::Type::text) ? 16 * item.weight() : 0));
    uint32_t index = 0;
    const auto [stop, error] = std::from_chars(key.begin(), key.end(), index);
    item =
        stop == key.end() && error == std::errc() ? item.at(Object::integer(index)) : item.at(key);
  }
  return item;
}

/// The test or filter that the argument at `index` names, on `item` and the arguments that follow.
Call inner_call(const Call& call, size_t index, const Object& item) {
  Call inner{call.arguments[index].as_text().view(), {item}, call.keywords};
  inner.arguments.insert(inner.arguments.end(), call.arguments.begin() + index + 1,
                         call.arguments.end());
  return inner;
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
Object selected(const Call& call, std::vector<Object> items, Budget& budget) {
  const size_t test_index = call.name.ends_with("attr") ? 2 : 1;
  std::erase_if(items, [&](const Object& item) {
    const Object value = test_index == 2 ? member_at(item, call.arguments[1], budget) : item;
    const bool passes = call.arguments.size() > test_index
                            ? call_test(inner_call(call, test_index, value), budget)
                            : value.is_true();
    return passes != call.name.starts_with("select");
  });
  return Object::list(std::move(items), Object::Type::generator);
}

Object mapped(const Call& call, std::vector<Object> items, Budget& budget) {
  if (call.arguments.size() > Object::deepest) {
    call.refuse();
  }
  for (Object& item : items) {
    budget.spend(call.arguments.size() + call.keywords.size());
    if (call.arguments.size() > 1) {
      item = call_filter(inner_call(call, 1, item), budget);
      continue;
    }
    const std::vector<Object> given = call.bind({{"attribute", Object()}, {"default", Object()}});
    item = member_at(item, given[0], budget);
    item = item.is(Object::Type::undefined) ? given[1] : item;
  }
  return Object::list(std::move(items), Object::Type::generator);
}

/// An item, and what it is compared by.
struct Keyed {
  Object key;
  Object item;
};

std::vector<Keyed> with_keys(const std::vector<Object>& items, const Object& path,
                             const Object& is_case_sensitive, Budget& budget) {
  std::vector<Keyed> all;
  for (const Object& item : items) {
    const Object key = member_at(item, path, budget);
    const bool is_folded = key.is(Object::Type::text) && !is_case_sensitive.is_true();
    budget.spend(is_folded ? 4 * key.weight() : 0);
    all.push_back({is_folded ? Object::text(lowercased(key.as_text())) : key, item});
  }
  return all;
}

Object sorted(std::vector<Keyed> all, const Object& is_reversed, Budget& budget) {
  std::ranges::stable_sort(all, [&](const Keyed& left, const Keyed& right) {
    // Python compares lists of keys, so equal keys need no order.
    return operate("!=", left.key, right.key, budget).is_true() &&
           operate(is_reversed.is_true() ? ">" : "<", left.key, right.key, budget).is_true();
  });
  std::vector<Object> items(all.size());
  std::ranges::transform(all, items.begin(), &Keyed::item);
  return Object::list(std::move(items));
}

Object without_repeats(const std::vector<Keyed>& all, Budget& budget) {
  std::vector<Object> keys;
  std::vector<Object> items;
  for (const Keyed& next : all) {
    if (std::ranges::none_of(keys, [&](const Object& key) {
          return operate("==", key, next.key, budget).is_true();
        })) {
      keys.push_back(next.key);
      items.push_back(next.item);
    }
  }
  return Object::list(std::move(items), Object::Type::generator);
}

/// The filters that compare items.
std::optional<Object> call_ordering_filter(const Call& call, Budget& budget) {
  const Object& self = call.arguments[0];
  const Object no = Object::boolean(false);
  if (call.name == "sort") {
    const auto given =
        call.bind({{"reverse", no}, {"case_sensitive", no}, {"attribute", Object::none()}});
    return sorted(with_keys(items_of(self, budget), given[2], given[1], budget), given[0], budget);
  }
  if (call.name == "dictsort") {
    const Object by_key = Object::text("key");
    const auto given = call.bind({{"case_sensitive", no}, {"by", by_key}, {"reverse", no}});
    const Object pairs = call_method({"items", {self}}, budget);
    const Object place = Object::integer(given[1] == by_key ? 0 : 1);
    return sorted(with_keys(items_of(pairs, budget), place, given[0], budget), given[2], budget);
  }
  if (call.name != "unique" && call.name != "min" && call.name != "max") {
    return std::nullopt;
  }
  const auto given = call.bind({{"case_sensitive", no}, {"attribute", Object::none()}});
  std::vector<Keyed> all = with_keys(items_of(self, budget), given[1], given[0], budget);
  if (call.name == "unique") {
    return without_repeats(all, budget);
  }
  return sorted(std::move(all), Object::boolean(call.name == "max"), budget).at(Object::integer(0));
}

}  // namespace

std::optional<Object> call_list_filter(const Call& call, Budget& budget) {
  const Object& self = call.arguments[0];
  if (call.is("select", 1, 3) || call.is("reject", 1, 3) || call.is("selectattr", 2, 4) ||
      call.is("rejectattr", 2, 4) || call.name == "map") {
    // These take whatever is false, such as none, as an empty list.
    std::vector<Object> items = items_of(self.is_true() ? self : Object(), budget);
    return call.name == "map" ? mapped(call, std::move(items), budget)
                              : selected(call, std::move(items), budget);
  }
  if (call.is("first", 1) || call.is("last", 1)) {
    return Object::list(items_of(self, budget)).at(Object::integer(call.name == "first" ? 0 : -1));
  }
  if (call.is("list", 1)) {
    return Object::list(items_of(self, budget));
  }
  if (call.name == "join") {
    const auto given = call.bind({{"d", Object::text("")}, {"attribute", Object::none()}});
    std::vector<Object> items = items_of(self, budget);
    for (Object& item : items) {
      item = member_at(item, given[1], budget);
    }
    budget.spend(given[0].weight());
    return joined_texts(items, given[0].printed(), budget);
  }
  if (call.is("reverse", 1)) {
    std::vector<Object> items = items_of(self, budget);
    std::ranges::reverse(items);
    return self.is(Object::Type::text) ? joined_texts(items, {}, budget)
                                       : Object::list(std::move(items), Object::Type::generator);
  }
  return call_ordering_filter(call, budget);
}

}  // namespace trainer::data::tokenizing::jinja
