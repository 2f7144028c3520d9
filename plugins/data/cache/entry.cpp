#include "cache/entry.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <format>
#include <string>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

namespace trainer::data {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view scratch_prefix = ".trainer-scratch-";

/// Returns 0, or the cause of the failure. The system releases a lock when its holder dies.
int lock_file(const sdk::File& file, int operation) {
  while (::flock(file.descriptor(), operation) != 0) {
    if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

std::string receipt_of(const std::vector<Blob>& blobs) {
  std::string receipt = std::format("{} blobs\n", blobs.size());
  for (const Blob& blob : blobs) {
    receipt += std::format("{}\n", blob.size());
  }
  return receipt;
}

}  // namespace

sdk::File create_scratch_file(const fs::path& folder) {
  std::string path = folder / std::format("{}XXXXXX", scratch_prefix);
  const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) {
    throw sdk::FileError("write in", folder, sdk::last_system_error());
  }
  ::close(descriptor);
  return sdk::File::open_to_append(path);
}

Blob CacheEntry::blob_in(const sdk::File& file, size_t index) const {
  Blob blob(file, folder_ / std::to_string(index));
  blob.on_damage([folder = folder_] {
    return sdk::remove_if_possible(folder / "receipt")
               ? "start again, and this entry of the token cache is rebuilt"
               : std::format("delete {}, which is only a cache, or choose another data.cache_dir",
                             folder.string());
  });
  return blob;
}

std::optional<std::vector<Blob>> CacheEntry::open() const {
  constexpr size_t longest_receipt = 16U << 20U;
  try {
    const std::string receipt = sdk::read_file(folder_ / "receipt", longest_receipt);
    std::vector<Blob> blobs;
    for (fs::path file; sdk::is_present(file = folder_ / std::to_string(blobs.size()));) {
      Blob& blob = blobs.emplace_back(blob_in(sdk::File::open(file), blobs.size()));
      blob.verify_reads();
      blob.read(0, 1);
    }
    if (receipt == receipt_of(blobs)) {
      return blobs;
    }
  } catch (const Error& error) {
    log::debug(error.what());
  }
  return std::nullopt;
}

// A cache that is read-only or has no locks is still read, so none of this has to succeed.
void CacheEntry::mark_in_use() {
  ::utimensat(AT_FDCWD, folder_.c_str(), nullptr, 0);
  try {
    use_ = sdk::File::open(folder_ / "receipt");
    lock_file(*use_, LOCK_SH | LOCK_NB);
  } catch (const sdk::FileError& error) {
    log::debug(error.what());
  }
}

sdk::File CacheEntry::begin_writing() const {
  if (::mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    throw sdk::FileError("create the folder", folder_, sdk::last_system_error());
  }
  sdk::File lock = sdk::File::open_to_append(folder_ / "lock");
  ::fchmod(lock.descriptor(), S_IRUSR | S_IWUSR);
  if (lock_file(lock, LOCK_EX) != 0) {
    return lock;
  }
  if (!sdk::is_present(lock.path())) {
    return begin_writing();  // The writer before has failed, and removed the folder.
  }
  for (const fs::path& file : sdk::list_folder(folder_)) {
    if (file.filename().string().starts_with(scratch_prefix)) {
      sdk::remove_tree(file);
    }
  }
  return lock;
}

sdk::File CacheEntry::write(const fs::path& path, std::string_view bytes) const {
  sdk::File scratch = create_scratch_file(folder_);
  const fs::path aside = scratch.path();
  scratch.append(bytes);
  scratch.close();
  sdk::rename_durably(aside, path);
  return sdk::File::open(path);
}

Blob CacheEntry::write_blob(size_t index, std::string_view bytes) const {
  Blob blob = blob_in(write(folder_ / std::to_string(index), bytes), index);
  blob.verify_reads();
  return blob;
}

void CacheEntry::write_receipt(const std::vector<Blob>& blobs) const {
  write(folder_ / "receipt", receipt_of(blobs));
}

bool CacheEntry::is_whole() const {
  return sdk::is_present(folder_ / "receipt");
}

bool CacheEntry::is_another_users() const {
  struct stat status{};
  return ::lstat(folder_.c_str(), &status) == 0 && status.st_uid != ::geteuid();
}

fs::file_time_type CacheEntry::last_use() const {
  std::error_code ignored;
  return fs::last_write_time(folder_, ignored);
}

uintmax_t CacheEntry::bytes() const {
  uintmax_t total = 0;
  for (const fs::path& file : sdk::list_folder(folder_)) {
    std::error_code error;
    const uintmax_t size = fs::file_size(file, error);
    total += error ? 0 : size;
  }
  return total;
}

bool CacheEntry::remove_if_idle() const {
  for (const char* name : {"lock", "receipt"}) {
    // NFS gives an exclusive lock only on a file that is open for writing.
    if (sdk::is_present(folder_ / name) &&
        lock_file(sdk::File::open_to_append(folder_ / name), LOCK_EX | LOCK_NB) == EWOULDBLOCK) {
      return false;
    }
  }
  return sdk::remove_if_possible(folder_);
}

}  // namespace trainer::data
