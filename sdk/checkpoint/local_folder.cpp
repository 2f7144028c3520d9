#include <trainer/sdk/checkpoint/local_folder.h>

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <random>

#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/system/resources.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

/// An id may come from an untrusted checkpoint, so only its digest is used in a path.
std::string digest_of(const std::string& text) {
  return Hasher().update(text).hex_digest().substr(0, 16);
}

bool has_room(const fs::path& parent, size_t bytes) {
  std::error_code failed;
  const size_t room = fs::space(parent, failed).available;
  // A RAM disk may report more free space than the machine has memory left.
  return !failed && ::access(parent.c_str(), W_OK) == 0 && room > bytes &&
         (!is_on_ram_disk(parent) || available_memory() > bytes);
}

}  // namespace

LocalFolder::LocalFolder(const fs::path& parent, const fs::path& run_dir, const std::string& run_id)
    : parents_{parent} {
  std::error_code failed;
  if (parent.empty()) {
    const fs::path temporary = fs::temp_directory_path(failed);
    parents_ = {"/dev/shm", failed ? "/tmp" : temporary};
  }
  const fs::path resolved = fs::weakly_canonical(run_dir, failed);
  prefix_ = std::format("trainer-{}-", digest_of((failed ? run_dir : resolved) / ""));
  name_ = prefix_ + digest_of(run_id);
}

std::optional<fs::path> LocalFolder::find() const {
  for (const fs::path& parent : parents_) {
    if (is_private_folder(parent / name_)) {
      return parent / name_;
    }
  }
  return std::nullopt;
}

fs::path LocalFolder::choose(size_t bytes) const {
  const auto roomy = std::find_if(parents_.begin(), parents_.end() - 1,
                                  [&](const fs::path& parent) { return has_room(parent, bytes); });
  return find().value_or(*roomy / name_);
}

std::vector<fs::path> LocalFolder::leftovers() const {
  return others_like(prefix_, "");
}

std::vector<fs::path> LocalFolder::of_other_paths() const {
  return others_like("trainer-", std::string_view(name_).substr(prefix_.size()));
}

std::vector<fs::path> LocalFolder::others_like(std::string_view begins,
                                               std::string_view ends) const {
  std::vector<fs::path> found;
  for (const fs::path& parent : parents_) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
      const std::string name = entry.path().filename();
      if (name.starts_with(begins) && name.ends_with(ends) && name != name_ &&
          is_private_folder(entry.path())) {
        found.push_back(entry.path());
      }
    }
  }
  return found;
}

bool is_on_ram_disk(const fs::path& path) {
  struct statfs disk{};
  return ::statfs(path.c_str(), &disk) == 0 &&
         (disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC);
}

std::vector<int> workers_sharing(const fs::path& folder, Team& everyone) {
  if (everyone.workers() == 1) {
    return {0};
  }
  std::random_device entropy;
  const std::string round = everyone.broadcast(std::format("{:08x}{:08x}", entropy(), entropy()));
  const auto mark_of = [&](int rank) { return folder / std::format(".worker-{}-{}", round, rank); };
  File::create(mark_of(everyone.rank()));
  std::vector<int> ranks;
  try {
    everyone.meet();
    const std::vector<fs::path> marks = list_folder(folder);
    for (int rank = 0; rank < everyone.workers(); ++rank) {
      if (std::ranges::binary_search(marks, mark_of(rank))) {
        ranks.push_back(rank);
      }
    }
    everyone.meet();
  } catch (...) {
    remove_if_possible(mark_of(everyone.rank()));
    throw;
  }
  remove_tree(mark_of(everyone.rank()));
  return ranks;
}

}  // namespace trainer::sdk
