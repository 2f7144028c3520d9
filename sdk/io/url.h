// Telling a URL from a path. Taken for a path, s3://bucket/run would be the local folder
// s3:/bucket.
#pragma once

#include <string_view>

namespace trainer::sdk {

/// Also true of `s3:/bucket`, which is what a library for paths makes of one, and of scp's
/// `host:/folder`. A local folder with such a name is written `./s3:/bucket`.
inline bool is_url(std::string_view text) {
  const size_t slash = text.find('/');
  return text.find("://") != std::string_view::npos ||
         (slash != std::string_view::npos && slash > 1 && text[slash - 1] == ':');
}

/// The cause and the remedy, for the refusal of one.
inline constexpr std::string_view url_in_place_of_path =
    "this is a URL, and trainer reads and writes only mounted files; mount or copy what is there, "
    "and name its path";

}  // namespace trainer::sdk
