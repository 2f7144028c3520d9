// Local copies of objects, for the readers, which all need files. They lie in the user's cache as
// objects/s3/BUCKET/KEY, and go when they have not been used for a week.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include <trainer/sdk/storage/bucket_url.h>

namespace trainer::sdk {

/// `$XDG_CACHE_HOME/trainer`, or `~/.cache/trainer`; empty if neither variable is set.
std::filesystem::path user_cache_folder();

/// Where the copy of `url` is, or would be.
std::filesystem::path cached_path_of(const BucketUrl& url);

/// Makes that copy equal to the object, or to the folder with the keys that are wanted, and returns
/// its path. Nothing is there if the bucket has nothing. Throws a Refusal if it cannot.
std::filesystem::path download(const BucketUrl& url,
                               const std::function<bool(const std::string&)>& is_wanted = {});

}  // namespace trainer::sdk
