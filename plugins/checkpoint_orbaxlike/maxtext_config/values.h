// Readers for the kinds of value that several sections of MaxText's configuration have.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include <trainer/sdk/io/url.h>

#include "sections.h"

namespace trainer::orbax::maxtext_config {

/// Refuses all but a whole number from 1 to 2^31 - 1, so that products of two are safe.
int64_t take_count(Translation& keys, const std::string& key, int64_t fallback);

/// Refuses all but a number from 0 to 1.
double take_fraction(Translation& keys, const std::string& key, double fallback);

/// Translates MaxText's word to ours. The first pair is the default; a word with no pair is
/// refused.
std::string take_choice(Translation& keys, const std::string& key,
                        std::initializer_list<std::pair<std::string_view, std::string_view>> pairs);

using sdk::is_url;

/// MaxText's paths are relative to the working directory.
std::string absolute_path(const std::string& path);

/// A path that does not exist, and whose name says what to do. Leaving the option out instead would
/// let the run start on the demo's text, with byte tokens or from random weights.
std::string path_to_replace(std::string_view option);

}  // namespace trainer::orbax::maxtext_config
