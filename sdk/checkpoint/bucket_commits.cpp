#include <trainer/sdk/checkpoint/bucket_commits.h>

#include <algorithm>
#include <format>
#include <mutex>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/notes.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/storage/download_cache.h>
#include <trainer/sdk/storage/transfer.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t manifest_version = 1;
constexpr const char* commit_marks = ".commits";
constexpr const char* unfinished_marks = ".unfinished";

BucketUrl mark_of(const BucketUrl& url, const char* marks) {
  return url.parent() / marks / url.name();
}

/// The cache would otherwise keep each checkpoint that a run has ever resumed from.
void drop_copies_of_the_deleted(const BucketUrl& folder) {
  const std::vector<std::string> names = folder.names();
  for (const fs::path& copy : list_folder(cached_path_of(folder))) {
    if (const std::string name = copy.filename();
        !name.starts_with('.') && std::ranges::count(names, name) == 0) {
      remove_if_possible(copy);
    }
  }
}

class DownloadedOnUse final : public CheckpointReader {
 public:
  DownloadedOnUse(BucketUrl url, Manifest manifest, OpenPath open)
      : url_(std::move(url)), manifest_(std::move(manifest)), open_(std::move(open)) {}

  const StateScalars& scalars() const override { return manifest_.scalars; }
  const std::vector<StoredArray>& arrays() const override { return copy().arrays(); }
  const CheckpointFacts& facts() const override { return copy().facts(); }
  void read_all(std::span<const ArrayRead> reads) override try {
    copy().read_all(reads);
  } catch (const Damage&) {
    remove_if_possible(cached_path_of(url_));  // The fault may be the copy's alone.
    throw;
  }
  std::string key_of(const StatePath& path) const override { return copy().key_of(path); }
  std::unique_ptr<CheckpointReader> translated(const OptionValues& stated) override {
    return copy().translated(stated);
  }

 private:
  CheckpointReader& copy() const {
    const std::scoped_lock lock(mutex_);
    if (!copy_) {
      drop_copies_of_the_deleted(url_.parent());
      const fs::path path = download(url_);
      if (const size_t bytes = is_present(path) ? size_of_tree(path) : 0; bytes < manifest_.bytes) {
        damaged(url_.text(),
                std::format("only {} of its {} bytes are there", bytes, manifest_.bytes));
      }
      copy_ = open_(path);
      if (!copy_) {
        damaged(url_.text(), "it is not recognised as a checkpoint");
      }
    }
    return *copy_;
  }

  BucketUrl url_;
  Manifest manifest_;
  OpenPath open_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<CheckpointReader> copy_;
};

}  // namespace

Manifest Manifest::parse(std::string_view bytes, const std::string& where) {
  ByteReader note(without_crc(bytes, where), where);
  if (const uint64_t version = note.varint(); version > manifest_version) {
    throw Refusal(std::format("{} has version {}, and this trainer reads up to {}; upgrade it",
                              where, version, manifest_version));
  }
  return {.bytes = note.varint(), .scalars = take_scalars(note)};
}

std::string Manifest::to_bytes() const {
  std::string note;
  put_varint(note, manifest_version);
  put_varint(note, bytes);
  put_scalars(note, scalars);
  return with_crc(std::move(note));
}

std::vector<std::string> commits_in(const BucketUrl& folder) {
  return (folder / commit_marks).names();
}

std::vector<std::string> strangers_in(const BucketUrl& folder) {
  const std::vector<std::string> committed = commits_in(folder);
  const std::vector<std::string> unfinished = (folder / unfinished_marks).names();
  std::vector<std::string> names = folder.names();
  // Some services still list a folder whose objects are all gone.
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with('.') || std::ranges::count(committed, name) > 0 ||
           std::ranges::count(unfinished, name) > 0 || (folder / name).objects().empty();
  });
  return names;
}

void begin_upload(const BucketUrl& url) {
  if (mark_of(url, unfinished_marks).is_object()) {
    remove_checkpoint(url);
  } else if (!url.objects().empty()) {
    throw Error("it exists already; move it away, or choose another folder for the checkpoints");
  }
  mark_of(url, unfinished_marks).write("");
}

void commit_upload(const BucketUrl& url, const Manifest& manifest) {
  uint64_t bytes = 0;
  for (const ObjectInfo& object : url.objects()) {
    bytes += object.size;
  }
  if (bytes != manifest.bytes) {
    throw FileError(std::format("{} bytes were sent to {}, and {} are there; check what else "
                                "writes to the bucket",
                                manifest.bytes, url.text(), bytes),
                    {});
  }
  mark_of(url, commit_marks).write(manifest.to_bytes());
  mark_of(url, unfinished_marks).remove();
}

void upload_checkpoint(const fs::path& path, const BucketUrl& url, const StateScalars& scalars) {
  begin_upload(url);
  try {
    commit_upload(url, {upload(path, url), scalars});
  } catch (const Error&) {
    remove_checkpoint(url);
    throw;
  }
}

void remove_checkpoint(const BucketUrl& url) {
  mark_of(url, unfinished_marks).write("");
  mark_of(url, commit_marks).remove();
  remove_objects(url);
  mark_of(url, unfinished_marks).remove();
}

std::vector<std::string> remove_unfinished_in(const BucketUrl& folder) {
  std::vector<std::string> removed;
  for (const std::string& name : (folder / unfinished_marks).names()) {
    if (const BucketUrl url = folder / name; mark_of(url, commit_marks).is_object()) {
      mark_of(url, unfinished_marks).remove();
    } else {
      remove_checkpoint(url);
      removed.push_back(name);
    }
  }
  return removed;
}

std::unique_ptr<CheckpointReader> open_in_bucket(const BucketUrl& url, OpenPath open) try {
  const BucketUrl mark = mark_of(url, commit_marks);
  const std::optional<std::string> bytes = mark.read();
  return bytes ? std::make_unique<DownloadedOnUse>(url, Manifest::parse(*bytes, mark.text()),
                                                   std::move(open))
               : nullptr;
} catch (const FileError& error) {
  throw Refusal(error.what());  // A resume must not skip it as damaged.
}

bool is_stored(const fs::path& checkpoint) {
  if (!is_bucket_url(checkpoint.native())) {
    return is_present(checkpoint);
  }
  const BucketUrl url(checkpoint.native());
  return !url.key().empty() && mark_of(url, commit_marks).is_object();
}

std::unique_ptr<CheckpointReader> open_stored(const fs::path& checkpoint,
                                              const CheckpointFormat& format) {
  const auto open = [&format](const fs::path& path) { return format.open(path); };
  return is_bucket_url(checkpoint.native()) ? open_in_bucket(BucketUrl(checkpoint.native()), open)
                                            : open(checkpoint);
}

std::optional<double> stored_at(const fs::path& checkpoint, const CheckpointFormat& format) {
  if (!is_bucket_url(checkpoint.native())) {
    return format.written_at(checkpoint);
  }
  const BucketUrl mark = mark_of(BucketUrl(checkpoint.native()), commit_marks);
  const std::optional<ObjectInfo> object = mark.store().find(mark.key());
  return object ? std::optional(static_cast<double>(object->modified)) : std::nullopt;
}

}  // namespace trainer::sdk
