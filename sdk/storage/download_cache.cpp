#include <trainer/sdk/storage/download_cache.h>

#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <set>
#include <utility>
#include <vector>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/interruption.h>
#include <trainer/sdk/storage/transfer.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

/// Has a file for each URL that was downloaded, with its text and the time of its last use.
constexpr const char* uses_folder = ".uses";

fs::path objects_folder() {
  const fs::path cache = user_cache_folder();
  if (cache.empty()) {
    throw Refusal("downloads need a folder; set HOME or XDG_CACHE_HOME");
  }
  return cache / "objects";
}

void remove_unused_copies() {
  constexpr std::chrono::days kept{7};
  constexpr size_t longest_url = 4096;
  std::vector<fs::path> used;
  std::vector<std::pair<fs::path, fs::path>> unused;
  for (const fs::path& use : list_folder(objects_folder() / uses_folder)) {
    if (const std::string url = read_file(use, longest_url); !is_bucket_url(url)) {
      remove_if_possible(use);
    } else if (last_write_time(use) + kept > fs::file_time_type::clock::now()) {
      used.push_back(cached_path_of(BucketUrl(url)));
    } else {
      unused.emplace_back(use, cached_path_of(BucketUrl(url)));
    }
  }
  for (const auto& [use, copy] : unused) {
    if (std::ranges::none_of(used, [&](const fs::path& other) {
          return is_inside(copy, other) || is_inside(other, copy);
        })) {
      remove_if_possible(copy);
      remove_if_possible(use);
    }
  }
}

/// A run may read its data for weeks, so nothing is removed while another process uses the cache.
File join_the_users() {
  create_private_folder(objects_folder());
  create_folders(objects_folder() / uses_folder, Synced::later);
  File lock = File::open_to_append(objects_folder() / ".users.lock");
  if (::flock(lock.descriptor(), LOCK_EX | LOCK_NB) == 0) {
    remove_unused_copies();
  }
  ::flock(lock.descriptor(), LOCK_SH);
  return lock;
}

void remove_all_but(const std::set<fs::path>& kept, const fs::path& path) {
  if (!is_directory(path)) {
    if (!kept.contains(path)) {
      remove_tree(path);
    }
    return;
  }
  for (const fs::path& inside : list_folder(path)) {
    remove_all_but(kept, inside);
  }
  std::error_code is_in_use;
  fs::remove(path, is_in_use);
}

}  // namespace

fs::path user_cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "trainer"), std::pair("HOME", ".cache/trainer")}) {
    if (const char* folder = std::getenv(variable); folder != nullptr && *folder == '/') {
      return fs::path(folder) / below;
    }
  }
  return {};
}

fs::path cached_path_of(const BucketUrl& url) {
  std::string text = url.text();
  return objects_folder() / text.replace(text.find(':'), 3, "/");
}

fs::path download(const BucketUrl& url,
                  const std::function<bool(const std::string&)>& is_wanted) try {
  static const File among_the_users = join_the_users();
  // The workers of a host download once, and the others wait for that.
  const File turn = File::open_to_append(objects_folder() / ".download.lock");
  ::flock(turn.descriptor(), LOCK_EX);
  write_file(objects_folder() / uses_folder / Hasher().update(url.text()).hex_digest(), url.text());

  std::set<fs::path> present;
  std::vector<Download> missing;
  for (const ObjectInfo& object : url.objects()) {
    const bool is_needed = !is_wanted || is_wanted(object.key);
    if (!is_needed && !BucketUrl::can_name_a_file(object.key)) {
      continue;
    }
    const Download one{object, cached_path_of(url.with_key(object.key))};
    const bool is_current = is_done(one);
    if (is_needed || is_current) {
      present.insert(one.path);
    }
    if (is_needed && !is_current) {
      missing.push_back(one);
    }
  }
  const fs::path copy = cached_path_of(url);
  remove_all_but(present, copy);
  const Interruptible interruptible;
  download_all(url, missing);
  return copy;
} catch (const FileError& error) {
  throw Refusal(error.what());
}

}  // namespace trainer::sdk
