#include <algorithm>
#include <format>
#include <iterator>
#include <mutex>
#include <set>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/hub/blob.h>
#include <trainer/hub/server.h>
#include <trainer/hub/snapshot.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/model_links.h>
#include <trainer/sdk/io/progress_bar.h>
#include <trainer/sdk/system/stopwatch.h>

namespace trainer::hub {
namespace {

namespace fs = std::filesystem;

std::string in_units(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size < 1e9 ? std::format("{:.1f} MB", size / 1e6) : std::format("{:.1f} GB", size / 1e9);
}

/// For what only spares later requests: a cache that cannot be written still serves. Several
/// processes may write one note at once.
void write_note(const fs::path& path, std::string_view text) {
  const fs::path aside = private_name_beside(path);
  try {
    sdk::create_folders(path.parent_path());
    sdk::write_file(aside, text);
    sdk::rename_durably(aside, path);
  } catch (const sdk::FileError& error) {
    sdk::remove_if_possible(aside);
    log::debug(error.what());
  }
}

/// Where the file system has no links, the snapshot gets a copy.
void link_to_blob(const fs::path& link, const fs::path& blob) {
  sdk::create_folders(link.parent_path());
  const fs::path aside = private_name_beside(link);
  std::error_code failure;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), aside, failure);
  if (failure && !fs::copy_file(blob, aside, failure)) {
    sdk::remove_if_possible(aside);
    throw sdk::FileError("create", link, failure);
  }
  sdk::sync_tree(aside);
  sdk::rename_durably(aside, link);
}

/// Shows the progress of all blobs, whichever process downloads them.
class DownloadProgress {
 public:
  DownloadProgress(std::string label, uint64_t bytes) : bar_(std::move(label), bytes) {}

  /// `seen` is what the caller has counted of the blob so far.
  void update(const Blob& blob, uint64_t& seen) {
    const uint64_t now = std::max(seen, blob.bytes_here());
    const std::scoped_lock lock(mutex_);
    done_ += now - std::exchange(seen, now);
    bar_.show(done_);
  }

 private:
  std::mutex mutex_;
  sdk::ProgressBar bar_;
  uint64_t done_ = 0;
};

void download_blobs(const Name& name, const std::string& commit, const std::vector<Blob>& blobs) {
  constexpr uint64_t largest_by_http = 50'000'000'000;
  uint64_t bytes = 0;
  for (const Blob& blob : blobs) {
    if (blob.size() > largest_by_http) {
      name.refuse(std::format("{} has over 50 GB, which the Hub serves only to its own tools: {}",
                              blob.file(), name.download_command()));
    }
    bytes += blob.size() - blob.bytes_here();
  }
  const fs::path folder = blobs.front().path().parent_path();
  const fs::path cache = sdk::hub_cache_folder();
  sdk::create_folders(folder);
  sdk::create_folders(folder.parent_path() / "snapshots");
  std::error_code unknown;
  if (const fs::space_info space = fs::space(folder, unknown);
      !unknown && space.capacity > 0 && space.available < bytes) {
    name.refuse(std::format(
        "its files need {}, and {} has {} free. Free some space{}, or move the cache with HF_HOME",
        in_units(bytes), cache.string(), in_units(space.available),
        name.type == RepositoryType::dataset ? ", name fewer files" : ""));
  }
  if (const fs::path tag = cache / "CACHEDIR.TAG"; !sdk::is_present(tag)) {
    write_note(tag, "Signature: 8a477f597d28d172789f06886806bc55\n");  // Backups skip such folders.
  }

  const Stopwatch stopwatch;
  DownloadProgress progress(std::format("downloading {} of {}", in_units(bytes), name.id), bytes);
  run_transfers(blobs.size(), [&](size_t index, const Pulse& pulse) {
    const Blob& blob = blobs[index];
    uint64_t seen = blob.bytes_here();
    blob.download(commit, [&] {
      pulse();
      progress.update(blob, seen);
    });
  });
  log::info(std::format("downloaded {} of {} into {}, in {:.1f} s", in_units(bytes),
                        name.describe(), cache.string(), stopwatch.seconds()));
}

}  // namespace

Snapshot::Snapshot(Name name, std::string commit)
    : name_(std::move(name)),
      commit_(std::move(commit)),
      repository_(sdk::hub_cache_folder() / name_.folder()) {}

std::optional<Snapshot> Snapshot::cached(const Name& name) {
  constexpr size_t longest_reference = 256;
  std::string commit = name.revision;
  std::error_code ignored;
  if (const fs::path reference = sdk::hub_cache_folder() / name.folder() / "refs" / commit;
      fs::is_regular_file(reference, ignored)) {
    commit = sdk::read_file(reference, longest_reference);
    commit.erase(commit.find_last_not_of(" \r\n") + 1);
  }
  Snapshot snapshot(name, commit);
  return is_commit(commit) && fs::is_directory(snapshot.folder(), ignored)
             ? std::optional(std::move(snapshot))
             : std::nullopt;
}

Snapshot Snapshot::newest(const Name& name) {
  Snapshot snapshot(name, name.revision);
  if (!is_commit(name.revision)) {
    run_transfers(1, [&](size_t /*index*/, const Pulse& pulse) {
      snapshot.commit_ = ask_for_commit(name, pulse);
    });
    snapshot.is_newest_ = true;
  }
  return snapshot;
}

Snapshot Snapshot::newest(const Name& name, const Paths& likely_files) {
  for (const std::string& path : likely_files) {
    FileAnswer answer;
    run_transfers(1, [&](size_t /*index*/, const Pulse& pulse) {
      answer = ask_for_file(name, name.revision, path, pulse);
    });
    if (!answer.commit.empty()) {
      Snapshot snapshot(name, answer.commit);
      snapshot.is_newest_ = !is_commit(name.revision);
      if (answer.file) {
        snapshot.answers_[path] = answer.file;
      }
      return snapshot;
    }
  }
  refuse_as_unknown(name);
}

bool Snapshot::has_here(const std::string& path) const {
  std::error_code ignored;
  return fs::is_regular_file(folder() / path, ignored);
}

void Snapshot::read_cached_tree() {
  constexpr size_t largest = size_t{1} << 30U;
  try {
    if (!tree_ && sdk::is_present(tree_file())) {
      tree_ = parse_tree(sdk::read_file(tree_file(), largest), tree_file().string());
    }
  } catch (const Error& error) {
    log::debug(error.what());  // The Hub has another.
  }
}

const Tree& Snapshot::tree() {
  read_cached_tree();
  if (!tree_) {
    try {
      std::string text;
      run_transfers(1, [&](size_t /*index*/, const Pulse& pulse) {
        text = ask_for_tree(name_, commit_, pulse);
      });
      tree_ = parse_tree(text, "the list of its files");
      write_note(tree_file(), text);
    } catch (const Damage& damage) {
      name_.refuse(std::format("{}; check HF_ENDPOINT and any proxy", damage.what()));
    }
  }
  return *tree_;
}

bool Snapshot::ask_about(const Paths& paths) {
  std::vector<FileAnswer> answers(paths.size());
  run_transfers(paths.size(), [&](size_t index, const Pulse& pulse) {
    answers[index] = ask_for_file(name_, commit_, paths[index], pulse);
  });
  for (size_t index = 0; index < paths.size(); ++index) {
    answers_[paths[index]] = answers[index].file;
  }
  return std::ranges::count(answers, commit_, &FileAnswer::commit) > 0;
}

Snapshot::Paths Snapshot::existing(const Paths& paths) {
  read_cached_tree();
  Paths unknown;
  std::ranges::copy_if(paths, std::back_inserter(unknown), [&](const std::string& path) {
    return !tree_ && !has_here(path) && !answers_.contains(path) &&
           !sdk::is_present(absence_note(path));
  });
  // A mirror that lacks the whole commit answers as for an absent file, which must not be noted.
  const auto knows_commit = [&] {
    const auto here = std::ranges::find_if(paths, [&](auto& path) { return has_here(path); });
    return std::ranges::any_of(answers_, [](auto& answer) { return answer.second.has_value(); }) ||
           (here != paths.end() && ask_about({*here}));
  };
  if (!unknown.empty() && (ask_about(unknown) || knows_commit())) {
    for (const std::string& path : unknown) {
      if (!answers_.at(path)) {
        write_note(absence_note(path), "");
      }
    }
  }
  Paths found;
  std::ranges::copy_if(paths, std::back_inserter(found), [&](const std::string& path) {
    return has_here(path) || (tree_ && tree_->contains(path)) ||
           (answers_.contains(path) && answers_.at(path));
  });
  return found;
}

void Snapshot::fetch(const Paths& paths) {
  Paths missing;
  for (const std::string& path : paths) {
    if (!stays_inside(path)) {
      name_.refuse(std::format("{:.200} is no path within it", path));
    }
    if (!has_here(path)) {
      missing.push_back(path);
    }
  }
  try {
    download(missing);
  } catch (const sdk::FileError& error) {
    name_.refuse(std::format("{}. HF_HOME moves the cache", error.what()));
  }
  note_revision();
}

void Snapshot::download(const Paths& missing) {
  Paths unknown;
  for (const std::string& path : missing) {
    if (tree_ && tree_->contains(path) && !tree_->at(path).etag.empty()) {
      answers_[path] = tree_->at(path);
    } else if (!answers_.contains(path)) {
      unknown.push_back(path);
    }
  }
  ask_about(unknown);

  std::vector<Blob> all;
  std::vector<Blob> absent;
  std::set<fs::path> seen;
  for (const std::string& path : missing) {
    if (!answers_.at(path)) {
      name_.refuse(std::format("its commit {} lacks {}; name another revision", commit_, path));
    }
    const Blob& blob = all.emplace_back(name_, path, *answers_.at(path));
    if (!blob.is_here() && seen.insert(blob.path()).second) {
      absent.push_back(blob);
    }
  }
  if (!absent.empty()) {
    require_network(name_);
    download_blobs(name_, commit_, absent);
  }
  for (const Blob& blob : all) {
    link_to_blob(folder() / blob.file(), blob.path());
  }
}

// Hugging Face's tools take a revision whose snapshot is missing for damage.
void Snapshot::note_revision() const {
  if (!is_newest_ || !sdk::is_present(folder())) {
    return;
  }
  if (const std::optional<Snapshot> noted = cached(name_); !noted || noted->commit_ != commit_) {
    write_note(repository_ / "refs" / name_.revision, commit_);
  }
}

}  // namespace trainer::hub
