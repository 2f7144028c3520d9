#include "files/bucket_files.h"

#include <fnmatch.h>

#include <algorithm>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/storage/download_cache.h>

namespace trainer::data {
namespace {

/// The folder before the first wildcard, or all of the URL.
sdk::BucketUrl literal_part_of(sdk::BucketUrl url) {
  while (url.key().find_first_of("*?[") != std::string::npos) {
    url = url.parent();
  }
  return url;
}

/// It errs towards true, since the listing of the copies decides.
bool may_be_named_by(const sdk::BucketUrl& url, const std::string& key) {
  std::string glob = url.key();
  for (size_t place = 0; (place = glob.find("**/")) != std::string::npos;) {
    glob.replace(place, 3, "*");
  }
  const auto matches = [&](const std::string& name) {
    return fnmatch(glob.c_str(), name.c_str(), FNM_LEADING_DIR) == 0;
  };
  // Megatron's two files go together.
  return glob.empty() || key.starts_with(url.key()) || matches(key) ||
         (key.ends_with(".idx") && matches(key.substr(0, key.size() - 3) + "bin"));
}

}  // namespace

std::string download_entry(const std::string& entry) try {
  const sdk::BucketUrl url(entry);
  bool is_found = false;
  const auto is_wanted = [&](const std::string& key) {
    is_found = is_found || may_be_named_by(url, key);
    return may_be_named_by(url, key);
  };
  sdk::download(literal_part_of(url), is_wanted);
  const bool is_of_megatron = entry.ends_with(".bin") || entry.ends_with(".idx");
  if (literal_part_of(url).key() == url.key() && !url.key().empty() &&
      (is_of_megatron || !is_found)) {
    const std::string prefix = url.key().substr(0, url.key().size() - (is_of_megatron ? 4 : 0));
    for (const char* extension : {".idx", ".bin"}) {
      sdk::download(url.with_key(prefix + extension), is_wanted);
    }
  }
  if (!is_found) {
    throw Refusal("the bucket has no object at " + entry);
  }
  return sdk::cached_path_of(url);
} catch (const sdk::FileError& error) {
  throw Refusal(error.what());
}

std::optional<std::filesystem::path> download_tokenizer_beside(const std::string& entry) try {
  const sdk::BucketUrl url(entry);
  for (const sdk::ObjectInfo& object : literal_part_of(url).objects()) {
    if (object.key.ends_with(".tokens") && may_be_named_by(url, object.key)) {
      const auto copy = sdk::download(url.with_key(object.key).parent() / "tokenizer");
      return sdk::is_present(copy) ? std::optional(copy) : std::nullopt;
    }
  }
  return std::nullopt;
} catch (const sdk::FileError& error) {
  throw Refusal(error.what());
}

}  // namespace trainer::data
