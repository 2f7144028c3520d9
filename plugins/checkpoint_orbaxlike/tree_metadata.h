// The JSON documents of a tree item. Whatever cannot be parsed is Damage, blamed on `where`.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/state.h>

namespace trainer::orbax {

/// The keys joined by dots. Keys may hold dots too, so a name cannot be split again.
std::string leaf_name(const StatePath& path);

/// By the names of their leaves.
using Strings = std::map<std::string, std::string>;

struct Leaf {
  enum class Type { array, scalar, string };

  StatePath path;
  Type type = Type::array;
};

struct TreeMetadata {
  static constexpr std::string_view file = "_METADATA";

  /// Without those that hold nothing: None and empty containers.
  std::vector<Leaf> leaves;
  std::optional<bool> use_ocdbt;
  bool use_zarr3 = false;
  bool every_chunk_stored = false;
  /// The true bytes of the strings that are not UTF-8, which JSON cannot hold as text.
  Strings raw_strings;

  static TreeMetadata parse(std::string_view text, std::string_view where);
  std::string to_json() const;
};

constexpr std::string_view strings_file = "_strings.json";

bool is_utf8(const std::string& text);
Strings parse_strings(std::string_view text, std::string_view where);
/// Bytes that are not UTF-8 become U+FFFD.
std::string strings_to_json(const Strings& strings);

/// What marks a tree as ours: the version of our conventions, and checksums for the files that
/// Orbax leaves without. It lives in the store, under whose own checksums it cannot be lost
/// unnoticed.
struct Seal {
  static constexpr std::string_view key = "_trainer.json";
  static constexpr int64_t version = 1;

  /// By file name.
  std::map<std::string, uint32_t> crc32c;

  /// A newer version is a Refusal.
  static Seal parse(std::string_view text, std::string_view where);
  std::string to_json() const;
};

}  // namespace trainer::orbax
