// One entry of the token cache on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "blob.h"

namespace trainer::data {

/// The extension of an entry's folder, which may lie among the data files.
constexpr const char* cache_entry_extension = ".trainer-cache";

/// A folder of the cache, which only its owner can enter. It holds the blobs 0, 1 and so on, and
/// once they are all there a receipt with their sizes.
///
/// Its name says what the blobs hold, and each appears by a rename. So any number of processes may
/// read and write it at once, and a lock only saves work.
class CacheEntry {
 public:
  explicit CacheEntry(std::filesystem::path folder) : folder_(std::move(folder)) {}

  const std::filesystem::path& folder() const { return folder_; }

  /// Nothing unless it is whole. Writes nothing.
  std::optional<std::vector<Blob>> open() const;
  /// Notes the time, and keeps `remove_if_idle` off it while this object lives.
  void mark_in_use();

  /// Creates it, waits for any other writer, and clears what a killed one left. The lock lasts as
  /// long as the result.
  sdk::File begin_writing() const;
  Blob write_blob(size_t index, std::string_view bytes) const;
  void write_receipt(const std::vector<Blob>& blobs) const;

  bool is_whole() const;
  bool is_another_users() const;
  std::filesystem::file_time_type last_use() const;
  uintmax_t bytes() const;
  /// Returns whether it is gone.
  bool remove_if_idle() const;

 private:
  sdk::File write(const std::filesystem::path& path, std::string_view bytes) const;
  Blob blob_in(const sdk::File& file, size_t index) const;

  std::filesystem::path folder_;
  std::optional<sdk::File> use_;
};

/// Creates an empty file in `folder` that only this user can read, and opens it.
sdk::File create_scratch_file(const std::filesystem::path& folder);

}  // namespace trainer::data
