#include "tree_records.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>
#include <set>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/sdk/io/text.h>

namespace trainer::mdl {
namespace {

using Json = nlohmann::json;

std::string to_text(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Json node(Json type, Json context, Json children = Json::array()) {
  return {{"type", std::move(type)},
          {"context", std::move(context)},
          {"children_spec", std::move(children)}};
}

std::string spec_pair(const Json& root) {
  return to_text(Json::array({nullptr, to_text(Json::array({1, root}))}));
}

std::string entry_of(const StoredArray& array) {
  return to_text({{"__TYPE__", "TorchTensorSerializer"},
                  {"__TORCH__", true},
                  {"__NUMPY__", true},
                  {"shapes", Json::array({array.shape})},
                  {"dtypes", Json::array({std::format("torch.{}", name_of(array.dtype))})}});
}

/// Formats a number as Python's JSON does, which has words for those that are not finite.
std::string number_of(const Value& scalar) {
  if (!scalar.holds<double>()) {
    return scalar.to_toml();
  }
  const double real = scalar.real();
  return std::isfinite(real) ? to_text(real)
         : std::isnan(real)  ? "NaN"
         : real > 0          ? "Infinity"
                             : "-Infinity";
}

std::string entry_of(const Value& scalar) {
  if (scalar.holds<std::string>()) {
    return to_text(
        {{"__TYPE__", "StringSerializer"}, {"__NONE__", true}, {"string_value", scalar.string()}});
  }
  return std::format(R"({{"__TYPE__":"ScalarSerializer","__NONE__":true,"scalar_value":{}}})",
                     number_of(scalar));
}

/// Paths are ours, not yet under Model Zoo's roots.
class Tree {
 public:
  explicit Tree(const CheckpointFacts& facts) : lists_(facts.lists), numbered_(facts.numbered) {}

  void add_leaf(const StatePath& path, std::string_view entry) {
    add(path, node(nullptr, nullptr));
    const std::string key = key_of(with_other_root(path));
    if (key.find('\0') != std::string::npos || sdk::find_invalid_utf8(key)) {
      refuse(path, "its key is not text");
    }
    if (!keys_.insert(key).second) {
      refuse(path, "another leaf has the key " + key + " too");
    }
    const std::string keys = to_text(Json::array({key}));
    const std::string name = key + ".__metadata__";
    const Json spec = node("builtins.dict", keys, Json::array({node(nullptr, nullptr)}));
    records_.emplace_back(name, std::format(R"({{"__spec__":{},"__objects__":{},{}:{}}})",
                                            spec_pair(spec), keys, to_text(name), entry));
  }

  void add_empty(const StatePath& path, std::string_view type) {
    if (type == "None") {
      add_leaf(path, R"({"__TYPE__":"NoneSerializer","__NONE__":true})");
    } else if (type == "Dict") {
      add(path, node("builtins.dict", "[]"));
    } else {
      add(path, node(type == "List" ? "builtins.list" : "builtins.tuple", "null"));
    }
  }

  /// Model Zoo expects every checkpoint to say which release wrote it.
  void add_writer() {
    lists_.insert({"__metadata__"});
    add_leaf({"__metadata__", "0", "version"}, entry_of(release));
    add_leaf({"__metadata__", "0", "model_name"}, entry_of("trainer"));
    add_empty({"__metadata__", "0", "params"}, "Dict");
  }

  bool has_root(const std::string& key) const {
    return branches_.contains({key}) || ends_.contains({key});
  }

  std::vector<std::pair<std::string, std::string>> records() && {
    records_.emplace_back("__spec__", spec_pair(node_at({})));
    return std::move(records_);
  }

 private:
  [[noreturn]] static void refuse(const StatePath& path, const std::string& cause) {
    throw Error(std::format("a .mdl file cannot store {}: {}; rename it", describe(path), cause));
  }

  void add(const StatePath& path, Json end) {
    if (branches_.contains(path) || !ends_.emplace(path, std::move(end)).second) {
      refuse(path, "something else has that place in the tree");
    }
    bool is_new = true;
    for (StatePath above = path; is_new && !above.empty();) {
      std::string key = std::move(above.back());
      above.pop_back();
      if (ends_.contains(above)) {
        refuse(path, describe(above) + " is a leaf");
      }
      is_new = !branches_.contains(above);
      branches_[above].push_back(std::move(key));
    }
  }

  Json node_at(const StatePath& path) {
    if (const auto end = ends_.find(path); end != ends_.end()) {
      return end->second;
    }
    std::vector<std::string>& keys = branches_[path];
    const bool is_list = lists_.contains(path);
    if (is_list) {
      std::ranges::sort(keys, {}, [](const auto& key) { return std::pair(key.size(), key); });
    }
    Json context = Json::array();
    Json children = Json::array();
    for (const std::string& key : keys) {
      StatePath below = path;
      below.push_back(key);
      const Json number = numbered_.contains(path) ? Json::parse(key, nullptr, false) : Json();
      context.push_back(number.is_number_integer() ? number : Json(with_other_root(below).back()));
      children.push_back(node_at(below));
    }
    return is_list ? node("builtins.list", "null", std::move(children))
                   : node("builtins.dict", to_text(context), std::move(children));
  }

  std::set<StatePath> lists_;
  std::set<StatePath> numbered_;
  /// The keys of each branch, in the order in which they were added.
  std::map<StatePath, std::vector<std::string>> branches_;
  /// The nodes of leaves and of empty containers.
  std::map<StatePath, Json> ends_;
  std::set<std::string> keys_;
  std::vector<std::pair<std::string, std::string>> records_;
};

}  // namespace

std::vector<std::pair<std::string, std::string>> tree_records(const Contents& contents) {
  Tree tree(contents.facts);
  for (const StoredArray& array : contents.arrays) {
    tree.add_leaf(array.path, entry_of(array));
  }
  for (const auto& [path, scalar] : contents.scalars) {
    tree.add_leaf(path, entry_of(scalar));
  }
  for (const auto& [path, type] : contents.facts.empty_leaves) {
    tree.add_empty(path, type);
  }
  if (tree.has_root("run") && !tree.has_root("__metadata__")) {
    tree.add_writer();
  }
  return std::move(tree).records();
}

}  // namespace trainer::mdl
