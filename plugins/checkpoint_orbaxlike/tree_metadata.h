// The JSON documents of a tree item. Whatever cannot be parsed is Damage, blamed on `where`.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/state.h>

namespace trainer::orbax {

/// The keys joined by dots. Keys may hold dots too, so a name cannot be split again.
std::string leaf_name(const StatePath& path);

/// Maps the name of a leaf to its string.
using Strings = std::map<std::string, std::string>;

struct Leaf {
  enum class Type { array, scalar, string };

  StatePath path;
  Type type = Type::array;
};

struct TreeMetadata {
  static constexpr std::string_view file = "_METADATA";

  /// Leaves that hold nothing, which are None and empty containers, are not among these.
  std::vector<Leaf> leaves;
  // As in CheckpointFacts.
  std::map<StatePath, std::string> empty_leaves;
  std::set<StatePath> lists;
  std::map<std::string, Value> options;

  std::optional<bool> use_ocdbt;
  bool use_zarr3 = false;
  bool every_chunk_stored = false;
  /// A Seal is a file beside it.
  bool has_seal_file = false;
  /// The true bytes of the strings that are not UTF-8, which JSON cannot hold as text.
  Strings raw_strings;

  static TreeMetadata parse(std::string_view text, std::string_view where);
  std::string to_json() const;
};

constexpr std::string_view strings_file = "_strings.json";

Strings parse_strings(std::string_view text, std::string_view where);
/// Bytes that are not UTF-8 become U+FFFD.
std::string strings_to_json(const Strings& strings);

}  // namespace trainer::orbax
