// Another program's YAML configuration, as dotted keys.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include <trainer/api/value.h>

namespace trainer::sdk {

struct ForeignValue {
  /// Empty for null, and for a mapping with nothing in it.
  Value value;
  /// "params.yaml:12"
  std::string origin;
};

/// A list is one value unless it holds a mapping or a null. Then its items go by index: "a.0.b".
using ForeignKeys = std::map<std::string, ForeignValue>;

/// Follows anchors and merge keys, and types scalars as PyYAML does, except that 1e-6 is a number.
/// Throws a Refusal that says where the file is wrong.
ForeignKeys read_yaml(const std::filesystem::path& file);

/// Takes "key=value", whose value is YAML or a bare string, in place of all under that key.
void override_key(ForeignKeys& keys, std::string_view assignment);

/// Each key of `later` replaces that key, what is under it, and any value above it.
void overlay(ForeignKeys& keys, const ForeignKeys& later);

}  // namespace trainer::sdk
