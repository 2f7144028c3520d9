// Moves files to and from a bucket, many requests at a time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>

#include <trainer/sdk/storage/bucket_url.h>

namespace trainer::sdk {

/// Uploads a file as `url`, or a folder's files below it, and returns their size. Other programs
/// take a small file at the top for the sign that a folder is whole, so those go last.
/// `before_each` file may throw.
uint64_t upload(
    const std::filesystem::path& path, const BucketUrl& url,
    const std::function<void()>& before_each = [] {});

struct Download {
  ObjectInfo object;
  /// It appears whole, and replaces what is there.
  std::filesystem::path path;
};

/// `url` is where the objects were found. Throws a FileError if one has changed since.
void download_all(const BucketUrl& url, std::span<const Download> downloads);
/// Whether an earlier download of this version of the object is still there.
bool is_done(const Download& download);

/// Removes the object of this name or those below it, and the parts of any that are unfinished.
void remove_objects(const BucketUrl& url);

}  // namespace trainer::sdk
