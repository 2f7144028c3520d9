#include "cache.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <format>
#include <optional>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

/// Rises when the same input would be stored differently.
constexpr int cache_version = 1;

fs::path usual_cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "trainer/data"), std::pair("HOME", ".cache/trainer/data")}) {
    if (const char* folder = std::getenv(variable); folder != nullptr && *folder == '/') {
      return fs::path(folder) / below;
    }
  }
  throw Refusal("HOME is not set, so there is no place to keep the tokens; set data.cache_dir");
}

/// The system releases it when its holder dies.
sdk::File wait_for_lock(const fs::path& path) {
  sdk::File file = sdk::File::open_to_append(path);
  while (::flock(file.descriptor(), LOCK_EX) != 0) {
    if (errno != EINTR) {
      throw sdk::FileError("lock", path, sdk::last_system_error());
    }
  }
  return file;
}

/// A receipt has the state, and then the size of each blob.
std::string receipt_line(size_t size) {
  return std::format("{}\n", size);
}

/// Nothing unless the entry is whole and of this state.
std::optional<std::vector<Blob>> open_entry(const fs::path& entry, std::string receipt) {
  constexpr size_t longest_receipt = 16U << 20U;
  if (!sdk::is_present(entry / "receipt")) {
    return std::nullopt;
  }
  std::vector<Blob> blobs;
  for (fs::path file; sdk::is_present(file = entry / std::to_string(blobs.size()));) {
    receipt += receipt_line(blobs.emplace_back(file).bytes().size());
  }
  if (receipt != sdk::read_file(entry / "receipt", longest_receipt)) {
    return std::nullopt;
  }
  return blobs;
}

/// Runs that have mapped the old files keep them. The receipt is written last.
std::vector<Blob> fill_entry(const fs::path& entry, std::string receipt,
                             const std::function<void(const Emit&)>& make) {
  sdk::remove_tree(entry);
  sdk::create_folders(entry);
  try {
    std::vector<Blob> blobs;
    make([&](const std::string& bytes) {
      const fs::path file = entry / std::to_string(blobs.size());
      sdk::write_file(file, bytes);
      blobs.emplace_back(file);
      receipt += receipt_line(bytes.size());
    });
    sdk::write_file_atomically(entry / "receipt", receipt);
    return blobs;
  } catch (...) {
    sdk::remove_if_possible(entry);
    throw;
  }
}

}  // namespace

CacheKey key_of_files(const std::vector<fs::path>& files) {
  // Less takes a few hundredths of a second to tokenize.
  constexpr int64_t least_stored = 2U << 20U;
  CacheKey key;
  int64_t bytes = 0;
  for (const fs::path& file : files) {
    struct stat status{};
    if (::stat(file.c_str(), &status) != 0) {
      throw sdk::FileError("read", file, sdk::last_system_error());
    }
    key.subject += file.lexically_normal().string() + '\0';
    // A program can set the first of these times back, but not the second.
    key.state += std::format("{} {}.{} {}.{}\n", status.st_size, status.st_mtim.tv_sec,
                             status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    bytes += status.st_size;
  }
  key.is_worth_storing = bytes >= least_stored;
  return key;
}

std::vector<Blob> cached(const fs::path& folder, const CacheKey& key,
                         const std::function<void(const Emit&)>& make) {
  if (!key.is_worth_storing) {
    std::vector<Blob> blobs;
    make([&](std::string bytes) { blobs.emplace_back(std::move(bytes), "the tokens"); });
    return blobs;
  }
  const std::string name = sdk::Hasher().update(key.subject).hex_digest();
  const fs::path entry =
      (folder.empty() ? usual_cache_folder() : folder) / (name + cache_entry_extension);
  const std::string state =
      std::format("{} {}\n", cache_version, sdk::Hasher().update(key.state).hex_digest());
  try {
    sdk::create_folders(entry.parent_path());
    const sdk::File lock = wait_for_lock(entry.parent_path() / ('.' + name + ".lock"));
    std::optional<std::vector<Blob>> blobs = open_entry(entry, state);
    return blobs ? std::move(*blobs) : fill_entry(entry, state, make);
  } catch (const sdk::FileError& error) {
    throw Refusal(std::format("the cache (data.cache_dir): {}", error.what()));
  }
}

}  // namespace trainer::data
