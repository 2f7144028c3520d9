// Splits, joins and matches names as people type them, and suggests the nearest for a typo.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::sdk {

/// Changes ASCII letters only.
std::string lower_case(std::string_view text);

/// The insertions, deletions, replacements and swaps of neighbours between two names, case aside.
size_t edit_distance(std::string_view first, std::string_view second);

/// The candidate that `name` most likely stands for; the first of equals. Empty if there is none.
std::string nearest(std::string_view name, const std::vector<std::string>& candidates);

std::string join(const std::vector<std::string>& items, std::string_view separator);

/// Keeps empty parts.
std::vector<std::string> split(std::string_view text, char separator);

/// Whether the glob matches some whole parts of a dotted name: `q_proj` and `layers.[0-3]` both
/// match "layers.0.self_attn.q_proj.weight".
bool matches_parts(const std::string& glob, const std::string& name);

/// For a glob that matches none of the names: the nearest that would.
std::string nearest_parts(std::string_view glob, const std::vector<std::string>& names);

}  // namespace trainer::sdk
