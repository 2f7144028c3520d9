#include "tree_metadata.h"

#include <format>
#include <utility>

#include <trainer/api/error.h>

#include "json.h"

namespace trainer::orbax {
namespace {

constexpr int dictionary_key = 2;

std::optional<Leaf> parse_leaf(const Json& entry, std::string_view where) {
  Leaf leaf;
  for (const Json& key : entry.at("key_metadata")) {
    leaf.path.push_back(key.at("key").get<std::string>());
  }
  const Json& value = entry.at("value_metadata");
  const auto type = value.at("value_type").get<std::string>();
  if (type == "None" || type == "Dict" || type == "List" || type == "Tuple" ||
      type == "NamedTuple") {
    return std::nullopt;
  }
  if (field_or(value, "skip_deserialize", false)) {
    unsupported(where, "the old format that keeps values in a msgpack file");
  }
  if (type == "scalar") {
    leaf.type = Leaf::Type::scalar;
  } else if (type == "string") {
    leaf.type = Leaf::Type::string;
  } else if (type != "jax.Array" && type != "np.ndarray") {
    unsupported(where, std::format("a leaf of the type \"{:.100}\"", type));
  }
  return leaf;
}

TreeMetadata parse_tree(const Json& json, std::string_view where) {
  TreeMetadata tree{
      .use_zarr3 = field_or(json, "use_zarr3", false),
      .every_chunk_stored = field_or(json, "store_array_data_equal_to_fill_value", false)};
  if (json.contains("use_ocdbt") && !json.at("use_ocdbt").is_null()) {
    tree.use_ocdbt = json.at("use_ocdbt").get<bool>();
  }
  for (const Json& entry : json.at("tree_metadata")) {
    if (std::optional<Leaf> leaf = parse_leaf(entry, where)) {
      tree.leaves.push_back(*std::move(leaf));
    }
  }
  const Json raw = field_or(field_or(json, "custom_metadata", Json()), "trainer_bytes", Json());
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

Json entry_for(const Leaf& leaf) {
  Json entry;
  for (const std::string& key : leaf.path) {
    entry["key_metadata"].push_back({{"key", key}, {"key_type", dictionary_key}});
  }
  // As np.ndarray, an array restores on any devices, with or without shardings from the caller.
  constexpr std::array names{"np.ndarray", "scalar", "string"};
  entry["value_metadata"] = {{"value_type", names.at(static_cast<size_t>(leaf.type))},
                             {"skip_deserialize", false}};
  return entry;
}

}  // namespace

std::string leaf_name(const StatePath& path) {
  std::string name;
  for (const std::string& key : path) {
    name += &key == &path.front() ? key : "." + key;
  }
  return name;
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
  for (const Leaf& leaf : leaves) {
    json["tree_metadata"][entry_name(leaf.path)] = entry_for(leaf);
  }
  for (const auto& [name, text] : raw_strings) {
    json["custom_metadata"]["trainer_bytes"][name] = std::vector<uint8_t>(text.begin(), text.end());
  }
  return json.dump(-1, ' ', true);
}

bool is_utf8(const std::string& text) {
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

Strings parse_strings(std::string_view text, std::string_view where) {
  return read_json(text, where, [](const Json& json) { return json.get<Strings>(); });
}

std::string strings_to_json(const Strings& strings) {
  return Json(strings).dump(-1, ' ', true, Json::error_handler_t::replace);
}

Seal Seal::parse(std::string_view text, std::string_view where) {
  return read_json(text, where, [&](const Json& json) {
    if (const auto found = json.at("version").get<int64_t>(); found > version) {
      throw Refusal(std::format(
          "{} is in version {} of trainer's Orbax format, and this trainer reads up to version {}; "
          "use a newer trainer",
          where, found, version));
    }
    return Seal{json.at("crc32c").get<decltype(crc32c)>()};
  });
}

std::string Seal::to_json() const {
  return Json{{"version", version}, {"crc32c", crc32c}}.dump();
}

}  // namespace trainer::orbax
