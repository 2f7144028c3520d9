// Telling a URL from a path. Taken for a path, s3://bucket/run would be the local folder
// s3:/bucket.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace trainer::sdk {

/// Also true of `s3:/bucket`, which is what a library for paths makes of one, and of scp's
/// `host:/folder`. A local folder with such a name is written `./s3:/bucket`.
inline bool is_url(std::string_view text) {
  const size_t slash = text.find('/');
  return text.find("://") != std::string_view::npos ||
         (slash != std::string_view::npos && slash > 1 && text[slash - 1] == ':');
}

/// Whether it names something in object storage; see BucketUrl.
inline bool is_bucket_url(std::string_view text) {
  return text.starts_with("s3://") || text.starts_with("gs://");
}

/// The words of a path option that also takes such URLs.
inline std::vector<std::string> with_bucket_urls(std::vector<std::string> words = {}) {
  words.insert(words.end(), {"s3://", "gs://"});
  return words;
}

/// What the name of a data set on the Hugging Face Hub begins with.
inline constexpr const char* hub_prefix = "hf://datasets/";

/// The cause and the remedy, for the refusal of one.
inline constexpr std::string_view url_in_place_of_path =
    "this is a URL, and a mounted file is needed here; mount or copy what is there, and name its "
    "path";

}  // namespace trainer::sdk
