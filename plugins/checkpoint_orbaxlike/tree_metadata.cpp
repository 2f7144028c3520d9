#include "tree_metadata.h"

#include <format>
#include <utility>

#include <trainer/sdk/io/spelling.h>

#include "json.h"

namespace trainer::orbax {
namespace {

constexpr int list_position = 1;
constexpr int dictionary_key = 2;
constexpr size_t most_keys = 64;

void parse_leaf(const Json& entry, TreeMetadata& tree, std::string_view where) {
  const Json& keys = entry.at("key_metadata");
  if (keys.empty() || keys.size() > most_keys) {
    damaged(where, std::format("a leaf's path does not have 1 to {} keys", most_keys));
  }
  Leaf leaf;
  for (const Json& key : keys) {
    if (member_or(key, "key_type", dictionary_key) == list_position) {
      tree.lists.insert(leaf.path);
    }
    leaf.path.push_back(key.at("key").get<std::string>());
  }
  const Json& value = entry.at("value_metadata");
  const auto type = value.at("value_type").get<std::string>();
  if (type == "None" || type == "Dict" || type == "List" || type == "Tuple" ||
      type == "NamedTuple") {
    tree.empty_leaves[leaf.path] = type;
    return;
  }
  if (member_or(value, "skip_deserialize", false)) {
    unsupported(where, "the old format that keeps values in a msgpack file");
  }
  if (type == "scalar") {
    leaf.type = Leaf::Type::scalar;
  } else if (type == "string") {
    leaf.type = Leaf::Type::string;
  } else if (type != "jax.Array" && type != "np.ndarray") {
    unsupported(where, std::format("a leaf of the type \"{:.100}\"", type));
  }
  tree.leaves.push_back(std::move(leaf));
}

Value value_of(const Json& json) {
  if (json.is_array()) {
    Value::List items(json.size());
    std::transform(json.begin(), json.end(), items.begin(), value_of);
    return items;
  }
  return json.is_boolean()          ? Value(json.get<bool>())
         : json.is_number_integer() ? Value(json.get<int64_t>())
         : json.is_number()         ? Value(json.get<double>())
                                    : Value(json.get<std::string>());
}

Json json_of(const Value& value) {
  if (value.holds<Value::List>()) {
    Json items = Json::array();
    std::ranges::transform(value.list(), std::back_inserter(items), json_of);
    return items;
  }
  return value.holds<bool>()          ? Json(value.boolean())
         : value.holds<int64_t>()     ? Json(value.integer())
         : value.holds<double>()      ? Json(value.real())
         : value.holds<std::string>() ? Json(value.string())
                                      : Json();
}

TreeMetadata parse_tree(const Json& json, std::string_view where) {
  TreeMetadata tree{
      .use_zarr3 = member_or(json, "use_zarr3", false),
      .every_chunk_stored = member_or(json, "store_array_data_equal_to_fill_value", false)};
  if (!sdk::member(json, "use_ocdbt").is_null()) {
    tree.use_ocdbt = json.at("use_ocdbt").get<bool>();
  }
  for (const Json& entry : json.at("tree_metadata")) {
    parse_leaf(entry, tree, where);
  }
  const Json custom = member_or(json, "custom_metadata", Json());
  tree.has_seal_file = member_or(custom, "trainer_seal", false);
  const Json options = member_or(custom, "trainer_options", Json());
  for (const auto& item : options.items()) {
    tree.options[item.key()] = value_of(item.value());
  }
  const Json raw = member_or(custom, "trainer_bytes", Json());
  for (const auto& item : raw.items()) {
    const auto bytes = item.value().get<std::vector<uint8_t>>();
    tree.raw_strings[item.key()].assign(bytes.begin(), bytes.end());
  }
  return tree;
}

/// The path as Python prints a tuple. Orbax needs it only to be unique.
std::string entry_name(const StatePath& path) {
  std::string keys;
  for (const std::string& key : path) {
    keys += keys.empty() ? "'" : ", '";
    for (const char letter : key) {
      keys += letter == '\'' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
    }
    keys += '\'';
  }
  return std::format("({}{})", keys, path.size() == 1 ? "," : "");
}

Json keys_of(const StatePath& path, const std::set<StatePath>& lists) {
  Json keys;
  StatePath branch;
  for (const std::string& key : path) {
    keys.push_back(
        {{"key", key}, {"key_type", lists.contains(branch) ? list_position : dictionary_key}});
    branch.push_back(key);
  }
  return keys;
}

}  // namespace

std::string leaf_name(const StatePath& path) {
  return sdk::join(path, ".");
}

TreeMetadata TreeMetadata::parse(std::string_view text, std::string_view where) {
  return read_json(text, where, [&](const Json& json) { return parse_tree(json, where); });
}

std::string TreeMetadata::to_json() const {
  Json json{{"tree_metadata", Json::object()},
            {"use_ocdbt", use_ocdbt.value_or(true)},
            {"use_zarr3", use_zarr3},
            {"store_array_data_equal_to_fill_value", every_chunk_stored},
            {"custom_metadata", nullptr}};
  const auto add = [&](const StatePath& path, std::string_view type, bool is_empty) {
    json["tree_metadata"][entry_name(path)] = {
        {"key_metadata", keys_of(path, lists)},
        {"value_metadata", {{"value_type", type}, {"skip_deserialize", is_empty}}}};
  };
  // As np.ndarray, an array restores on any devices, with or without shardings from the caller.
  constexpr std::array types{"np.ndarray", "scalar", "string"};
  for (const Leaf& leaf : leaves) {
    add(leaf.path, types.at(static_cast<size_t>(leaf.type)), false);
  }
  for (const auto& [path, type] : empty_leaves) {
    add(path, type, true);
  }
  if (has_seal_file) {
    json["custom_metadata"]["trainer_seal"] = true;
  }
  for (const auto& [key, value] : options) {
    if (Json option = json_of(value); !option.is_null()) {
      json["custom_metadata"]["trainer_options"][key] = std::move(option);
    }
  }
  for (const auto& [name, text] : raw_strings) {
    json["custom_metadata"]["trainer_bytes"][name] = std::vector<uint8_t>(text.begin(), text.end());
  }
  return json.dump(-1, ' ', true);
}

Strings parse_strings(std::string_view text, std::string_view where) {
  return read_json(text, where, [](const Json& json) { return json.get<Strings>(); });
}

std::string strings_to_json(const Strings& strings) {
  return Json(strings).dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace trainer::orbax
