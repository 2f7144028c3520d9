#include "cache/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <format>
#include <map>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/storage/download_cache.h>

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

/// Rises when the same input would be stored differently.
constexpr int cache_version = 2;

fs::path usual_cache_folder() {
  const fs::path folder = sdk::user_cache_folder();
  return folder.empty() ? folder : folder / "data";
}

bool forbids_writing(const sdk::FileError& error) {
  return error.code() == std::errc::read_only_file_system ||
         error.code() == std::errc::permission_denied ||
         error.code() == std::errc::operation_not_permitted;
}

/// Lists this user's entries, in no order.
std::vector<CacheEntry> entries_in(const fs::path& folder) {
  std::vector<CacheEntry> entries;
  for (const fs::path& path : sdk::list_folder(folder)) {
    if (CacheEntry entry(path);
        path.extension() == cache_entry_extension && !entry.is_another_users()) {
      entries.push_back(std::move(entry));
    }
  }
  return entries;
}

void close_to_others(const fs::path& folder) {
  std::error_code ignored;
  fs::permissions(folder, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove,
                  ignored);
}

/// On the cache's disk if that can be written, since /tmp is often small or in memory.
fs::path scratch_folder_near(fs::path folder) {
  while (folder.has_relative_path() && !sdk::is_present(folder)) {
    folder = folder.parent_path();
  }
  std::error_code ignored;
  return fs::is_directory(folder, ignored) && ::access(folder.c_str(), W_OK | X_OK) == 0
             ? folder
             : fs::temp_directory_path(ignored);
}

}  // namespace

CacheKey key_of_files(const std::vector<fs::path>& files, int64_t least_stored) {
  CacheKey key;
  int64_t bytes = 0;
  for (const fs::path& file : files) {
    struct stat status{};
    if (::stat(file.c_str(), &status) != 0) {
      throw sdk::FileError("read", file, sdk::last_system_error());
    }
    key.subject += file.lexically_normal().string() + '\0';
    // A program can set mtime back, but not ctime.
    key.state += std::format("{} {}.{} {}.{}\n", status.st_size, status.st_mtim.tv_sec,
                             status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    bytes += status.st_size;
  }
  key.is_worth_storing = bytes >= least_stored;
  return key;
}

void Cache::declare_options(Options& options) {
  options.declare("cache_dir", OptionType::path, "The folder that caches the tokens of large texts")
      .by_default_from("trainer/data in the user's cache folder")
      .per_host()
      .on_resume(OnResume::harmless);
  options
      .declare("cache_gigabytes", OptionType::real,
               "The size limit of the token cache; the least recently used entries are evicted")
      .at_least(0)
      .by_default_from("a tenth of its disk, up to 100")
      .per_host()
      .on_resume(OnResume::harmless);
}

Cache::Cache(const Options& options, bool leaves_nothing)
    : folder_(options.has("cache_dir") ? fs::path(options.string("cache_dir"))
                                       : usual_cache_folder()),
      is_usual_folder_(!options.has("cache_dir")),
      leaves_nothing_(leaves_nothing) {
  if (options.has("cache_gigabytes")) {
    gigabytes_ = options.real("cache_gigabytes");
  }
}

std::vector<Blob> Cache::get(const CacheKey& key, const std::function<void(const Emit&)>& make) {
  if (!key.is_worth_storing) {
    std::vector<Blob> blobs;
    make([&](std::string bytes) {
      blobs.emplace_back(std::move(bytes), "the tokens").verify_reads();
    });
    return blobs;
  }
  if (folder_.empty()) {
    log::warning("HOME is not set, so each start reads all of the data; set data.cache_dir");
    return make_for_now(make);
  }
  const std::string name = std::format(
      "{}-{}", sdk::Hasher().update(key.subject).hex_digest(),
      sdk::Hasher().update(std::format("{} {}", cache_version, key.state)).hex_digest());
  CacheEntry entry(folder_ / (name + cache_entry_extension));
  std::optional<std::vector<Blob>> blobs = entry.open();
  if (!blobs && entry.is_another_users()) {
    entry = CacheEntry(folder_ / std::format("{}-{}{}", name, ::geteuid(), cache_entry_extension));
    blobs = entry.open();
  }
  if (leaves_nothing_) {
    return blobs ? std::move(*blobs) : make_for_now(make);
  }
  if (!blobs) {
    blobs = store(entry, make);
  }
  in_use_.emplace_back(std::move(entry)).mark_in_use();
  return std::move(*blobs);
}

std::vector<Blob> Cache::store(CacheEntry& entry, const std::function<void(const Emit&)>& make) {
  const auto blame_the_cache = [](const auto& action) {
    try {
      return action();
    } catch (const sdk::FileError& error) {
      throw Refusal(std::format("the token cache (data.cache_dir): {}", error.what()));
    }
  };
  const std::optional<sdk::File> lock = blame_the_cache([&]() -> std::optional<sdk::File> {
    try {
      sdk::create_folders(folder_);
      if (is_usual_folder_) {
        close_to_others(folder_);
      }
      return entry.begin_writing();
    } catch (const sdk::FileError& error) {
      if (!forbids_writing(error)) {
        throw;
      }
      log::warning(
          std::format("{} cannot be written, so each start reads all of the data; choose another "
                      "data.cache_dir",
                      folder_.string()));
      return std::nullopt;
    }
  });
  if (!lock) {
    return make_for_now(make);
  }
  if (std::optional<std::vector<Blob>> anothers_work = entry.open()) {
    return std::move(*anothers_work);
  }
  try {
    blame_the_cache([&] {
      const std::string name = entry.folder().stem().string();
      const std::string subject = name.substr(0, name.find('-'));
      for (const CacheEntry& outdated : entries_in(folder_)) {
        if (outdated.folder() != entry.folder() &&
            outdated.folder().filename().string().starts_with(subject)) {
          outdated.remove_if_idle();
        }
      }
    });
    std::vector<Blob> blobs;
    make([&](const std::string& bytes) {
      blobs.push_back(blame_the_cache([&] { return entry.write_blob(blobs.size(), bytes); }));
    });
    blame_the_cache([&] { entry.write_receipt(blobs); });
    return blobs;
  } catch (...) {
    sdk::remove_if_possible(entry.folder());
    throw;
  }
}

std::vector<Blob> Cache::make_for_now(const std::function<void(const Emit&)>& make) const {
  const fs::path folder = scratch_folder_near(folder_);
  std::vector<Blob> blobs;
  make([&](const std::string& bytes) {
    sdk::File file = create_scratch_file(folder);
    sdk::remove_tree(file.path());
    file.append(bytes);
    blobs.emplace_back(file, "the tokens").verify_reads();
  });
  return blobs;
}

void Cache::trim() const {
  constexpr double gigabyte = 1e9;
  constexpr double usual_most = 100 * gigabyte;
  constexpr std::chrono::days longest_kept{30};
  // Where there are no locks, only its age tells that nobody is still writing an entry.
  constexpr std::chrono::days longest_unfinished{1};
  if (in_use_.empty()) {
    return;
  }
  try {
    std::error_code ignored;
    const auto disk = static_cast<double>(fs::space(folder_, ignored).capacity);
    double excess = -(gigabytes_ ? *gigabytes_ * gigabyte : std::min(disk / 10, usual_most));
    std::multimap<fs::file_time_type, CacheEntry> by_last_use;
    for (CacheEntry& entry : entries_in(folder_)) {
      excess += static_cast<double>(entry.bytes());
      if (std::ranges::count(in_use_, entry.folder(), &CacheEntry::folder) == 0) {
        const fs::file_time_type time = entry.last_use();
        by_last_use.emplace(time, std::move(entry));
      }
    }
    const fs::file_time_type now = fs::file_time_type::clock::now();
    for (const auto& [time, entry] : by_last_use) {
      const auto bytes = static_cast<double>(entry.bytes());
      const bool may_go = entry.is_whole() ? excess > 0 || time < now - longest_kept
                                           : time < now - longest_unfinished;
      if (may_go && entry.remove_if_idle()) {
        excess -= bytes;
      } else {
        close_to_others(entry.folder());
      }
    }
  } catch (const sdk::FileError& error) {
    log::debug(error.what());  // A cache that cannot be changed still serves.
  }
}

}  // namespace trainer::data
