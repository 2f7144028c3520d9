#include <trainer/sdk/storage/transfer.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <format>
#include <memory>
#include <mutex>
#include <numeric>
#include <vector>

#include <trainer/sdk/io/checksum.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/interruption.h>
#include <trainer/sdk/io/progress_bar.h>
#include <trainer/sdk/system/task_pool.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

constexpr int requests_at_once = 16;

/// A download's time of modification is the object's, with a hash of its version as microseconds.
timespec stamp_of(const ObjectInfo& object) {
  return {.tv_sec = object.modified, .tv_nsec = int64_t{crc32c(object.version) % 1'000'000} * 1000};
}

/// The conda package is built for glibc 2.28, which has no `gettid`.
long thread_id() {
  return ::syscall(SYS_gettid);
}

/// A file whose parts come in any order. It takes its name when the last has come.
class Arrival {
 public:
  explicit Arrival(const Download& download)
      : download_(download),
        file_(File::create(download.path.parent_path() / std::format(".{:08x}.{}.arriving",
                                                                     crc32c(download.object.key),
                                                                     thread_id()))),
        missing_(download.object.size) {
    ::fcntl(file_.descriptor(), F_SETFL, 0);  // Without O_APPEND, `append` writes at the position.
  }
  Arrival(const Arrival&) = delete;
  Arrival& operator=(const Arrival&) = delete;
  ~Arrival() { remove_if_possible(file_.path()); }

  void put(uint64_t offset, std::span<const char> bytes) {
    const std::scoped_lock lock(mutex_);
    ::lseek(file_.descriptor(), static_cast<off_t>(offset), SEEK_SET);
    file_.append(as_bytes(bytes));
    file_.begin_sync();
    missing_ -= bytes.size();
    if (missing_ == 0) {
      file_.close();
      const std::array times{timespec{.tv_nsec = UTIME_NOW}, stamp_of(download_.object)};
      ::utimensat(AT_FDCWD, file_.path().c_str(), times.data(), 0);
      rename_durably(file_.path(), download_.path);
    }
  }

 private:
  const Download& download_;
  File file_;
  uint64_t missing_;
  std::mutex mutex_;
};

}  // namespace

uint64_t upload(const fs::path& path, const BucketUrl& url,
                const std::function<void()>& before_each) {
  constexpr uint64_t small = uint64_t{1} << 20U;
  if (!is_directory(path)) {
    before_each();
    const MappedFile file(path);
    url.write(file.text());
    return file.size();
  }
  TaskPool pool(requests_at_once);
  for (const bool is_late : {false, true}) {
    for (fs::recursive_directory_iterator entry(path), end; entry != end; ++entry) {
      if (entry->is_regular_file() &&
          is_late == (entry.depth() == 0 && entry->file_size() < small)) {
        throw_if_interrupted();
        pool.add(0, [&, file = entry->path()] {
          upload(file, url / file.lexically_relative(path).native(), before_each);
        });
      }
    }
    pool.finish();
  }
  return size_of_tree(path);
}

void download_all(const BucketUrl& url, std::span<const Download> downloads) {
  constexpr uint64_t part_bytes = uint64_t{8} << 20U;
  ProgressBar bar(
      "downloading " + url.text(),
      std::transform_reduce(downloads.begin(), downloads.end(), uint64_t{0}, std::plus(),
                            [](const Download& one) { return one.object.size; }));
  std::mutex mutex;
  uint64_t bytes_done = 0;
  TaskPool pool(requests_at_once);
  for (const Download& download : downloads) {
    const ObjectInfo& object = download.object;
    create_folders(download.path.parent_path(), Synced::later);
    const auto arrival = std::make_shared<Arrival>(download);
    for (uint64_t offset = 0; offset == 0 || offset < object.size; offset += part_bytes) {
      pool.add(0, [&, arrival, offset] {
        thread_local std::vector<char> part;
        part.resize(std::min(part_bytes, object.size - offset));
        if (!part.empty() && !url.store().read(object, offset, part)) {
          throw FileError(std::format("{} has changed while it was downloaded; try again",
                                      url.with_key(object.key).text()),
                          {});
        }
        arrival->put(offset, part);
        const std::scoped_lock lock(mutex);
        bar.show(bytes_done += part.size());
      });
    }
  }
  pool.finish();
}

bool is_done(const Download& download) {
  struct stat status{};
  const timespec stamp = stamp_of(download.object);
  return ::stat(download.path.c_str(), &status) == 0 &&
         static_cast<uint64_t>(status.st_size) == download.object.size &&
         status.st_mtim.tv_sec == stamp.tv_sec &&
         // Some file systems keep only whole seconds.
         (status.st_mtim.tv_nsec == stamp.tv_nsec || status.st_mtim.tv_nsec == 0);
}

void remove_objects(const BucketUrl& url) {
  const ObjectStore& store = url.store();
  store.abort_writes(url.key());
  TaskPool pool(requests_at_once);
  for (const ObjectInfo& object : url.objects()) {
    pool.add(0, [&store, key = object.key] { store.remove(key); });
  }
  pool.finish();
}

}  // namespace trainer::sdk
