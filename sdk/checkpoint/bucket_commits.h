// How a checkpoint enters and leaves a bucket, where nothing can be renamed.
//
//  1. The empty object `.unfinished/NAME` is written beside it.
//  2. Its files are uploaded under NAME.
//  3. `.commits/NAME` is written. This is the commit: nothing else marks a checkpoint as whole.
//  4. `.unfinished/NAME` is removed.
//
// It leaves the opposite way. So only what is marked unfinished, and not committed, is ever
// cleared.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <trainer/sdk/checkpoint/format.h>
#include <trainer/sdk/storage/bucket_url.h>

namespace trainer::sdk {

/// What the commit records, so that a checkpoint can be listed and ranked without a download.
struct Manifest {
  /// Throws Damage, or a Refusal if it is of a newer version.
  static Manifest parse(std::string_view bytes, const std::string& where);
  std::string to_bytes() const;

  uint64_t bytes = 0;
  StateScalars scalars;
};

/// The names that are committed in a folder.
std::vector<std::string> commits_in(const BucketUrl& folder);
/// The names that are neither committed there, nor marked unfinished, nor hidden.
std::vector<std::string> strangers_in(const BucketUrl& folder);

// Only the holder of the folder's lease may call these five.

/// Takes the first step. Throws an Error if something has the name, unless that is unfinished.
void begin_upload(const BucketUrl& url);
/// Takes the last two, once the bucket has as many bytes as the manifest says.
void commit_upload(const BucketUrl& url, const Manifest& manifest);
/// Takes all four.
void upload_checkpoint(const std::filesystem::path& path, const BucketUrl& url,
                       const StateScalars& scalars);
void remove_checkpoint(const BucketUrl& url);
/// Returns the names that it has removed.
std::vector<std::string> remove_unfinished_in(const BucketUrl& folder);

using OpenPath = std::function<std::unique_ptr<CheckpointReader>(const std::filesystem::path&)>;

/// Null unless it is committed. The reader has the scalars at once. When anything else is asked of
/// it, it downloads the checkpoint and calls `open` on the copy.
std::unique_ptr<CheckpointReader> open_in_bucket(const BucketUrl& url, OpenPath open);

// These take a checkpoint's path or its URL.

bool is_stored(const std::filesystem::path& checkpoint);
std::unique_ptr<CheckpointReader> open_stored(const std::filesystem::path& checkpoint,
                                              const CheckpointFormat& format);
/// The Unix seconds at which it was written, if that can be told.
std::optional<double> stored_at(const std::filesystem::path& checkpoint,
                                const CheckpointFormat& format);

}  // namespace trainer::sdk
