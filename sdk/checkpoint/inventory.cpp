#include <trainer/sdk/checkpoint/inventory.h>

#include <algorithm>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/bucket_commits.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/checkpoint/marks.h>
#include <trainer/sdk/checkpoint/notes.h>
#include <trainer/sdk/io/file.h>

namespace trainer::sdk {
namespace {

namespace fs = std::filesystem;

const StatePath fingerprint_path{"data", "evaluation_fingerprint"};

int64_t step_of(const Inventory::Entry& entry) {
  return entry.facts.step;
}

fs::path evaluation_file_of(const fs::path& checkpoint) {
  return checkpoint.parent_path() / ('.' + checkpoint.filename().string() + ".evaluation");
}

/// Empty if no evaluation can be read, which only keeps the step from being the best.
StateScalars late_evaluation_of(const fs::path& checkpoint) {
  constexpr size_t largest = size_t{1} << 20U;
  const fs::path file = evaluation_file_of(checkpoint);
  // A bucket that is out of reach must not cost the best checkpoint its place.
  const bool is_in_bucket = is_bucket_url(file.native());
  const std::string fetched = is_in_bucket ? BucketUrl(file.native()).read().value_or("") : "";
  try {
    const std::string bytes = is_in_bucket ? fetched : read_file(file, largest);
    ByteReader note(bytes, file.native());
    return take_scalars(note);
  } catch (const Error& error) {
    log::debug(error.what());
    return {};
  }
}

}  // namespace

Metrics Inventory::metrics_in(const StateScalars& scalars) const {
  Metrics metrics;
  const auto fingerprint = scalars.find(fingerprint_path);
  if (fingerprint == scalars.end() || fingerprint->second == Value(evaluation_fingerprint_)) {
    for (const auto& [path, value] : scalars) {
      if (path == StatePath{"run", "evaluation", path.back()} && value.holds<double>()) {
        metrics[path.back()] = value.real();
      }
    }
  }
  return metrics;
}

Inventory::Entry Inventory::examine(const StoredCheckpoint& checkpoint) const {
  Entry entry{.path = checkpoint.path, .facts = {.step = checkpoint.step}};
  if (checkpoint.tier != persistent_tier) {
    entry.owner = Owner::this_run;
    return entry;
  }
  try {
    const auto reader = open_stored(checkpoint.path, *format_);
    const StateScalars scalars = reader ? reader->scalars() : StateScalars();
    if (value_at(scalars, {"run", "id"}) != Value(run_id_)) {
      return entry;
    }
    const bool was_pending = value_at(scalars, {"run", "evaluation_pending"}) == Value(true);
    entry.metrics = metrics_in(was_pending ? late_evaluation_of(checkpoint.path) : scalars);
    entry.is_rewritten =
        !is_bucket_url(checkpoint.path.native()) && format_->is_rewritten(checkpoint.path);
    entry.facts.time = stored_at(checkpoint.path, *format_).value_or(0);
    read_marks(scalars, entry.facts);
    entry.owner = Owner::this_run;
  } catch (const Damage&) {
    entry.owner = Owner::unreadable;
  } catch (const Error& error) {
    // A bucket that is out of reach must not make the run's own checkpoint count as another's.
    if (is_bucket_url(checkpoint.path.native())) {
      throw;
    }
    log::debug(error.what());
  }
  return entry;
}

std::vector<Retention::Checkpoint> Inventory::for_retention(const Retention& retention,
                                                            int64_t last) const {
  std::vector<Retention::Checkpoint> ours;
  for (const Entry& entry : entries_) {
    if (entry.owner == Owner::this_run && !entry.is_rewritten && entry.facts.step <= last &&
        (ours.empty() || ours.back().step < entry.facts.step)) {
      ours.push_back(entry.facts);
      if (retention.best && entry.metrics.contains(retention.best->metric)) {
        ours.back().metric = entry.metrics.at(retention.best->metric);
      }
    }
  }
  return ours;
}

const Inventory::Entry* Inventory::own_at(int64_t step) const {
  for (const Entry& entry : std::ranges::equal_range(entries_, step, {}, step_of)) {
    if (entry.owner == Owner::this_run && !entry.is_rewritten) {
      return &entry;
    }
  }
  return nullptr;
}

void Inventory::update(const std::vector<StoredCheckpoint>& listing) {
  std::map<std::string, Entry> known;
  for (const Entry& entry : entries_) {
    if (entry.owner != Owner::unreadable) {
      known[entry.path.native()] = entry;
    }
  }
  std::vector<Entry> entries;
  for (const StoredCheckpoint& checkpoint : listing) {
    const auto found = known.find(checkpoint.path.native());
    entries.push_back(found != known.end() ? found->second : examine(checkpoint));
  }
  entries_ = std::move(entries);
  paths_.resize(entries_.size());
  std::ranges::transform(entries_, paths_.begin(), &Entry::path);
}

void Inventory::add(const StoredCheckpoint& checkpoint) {
  // Somebody may have deleted an earlier checkpoint of that name.
  const auto same = std::ranges::equal_range(entries_, checkpoint.step, {}, step_of);
  if (std::ranges::count(same, checkpoint.path, &Entry::path) > 0) {
    remove(checkpoint.path);
  }
  const auto place = std::ranges::upper_bound(entries_, checkpoint.step, {}, step_of);
  paths_.insert(paths_.begin() + (place - entries_.begin()), checkpoint.path);
  // If a bucket cannot be asked now, it stays unreadable, and so the next save looks again.
  Entry& entry = *entries_.insert(
      place,
      {.path = checkpoint.path, .owner = Owner::unreadable, .facts = {.step = checkpoint.step}});
  entry = examine(checkpoint);
}

void Inventory::remove(const fs::path& path) {
  if (const fs::path file = evaluation_file_of(path); is_bucket_url(file.native())) {
    BucketUrl(file.native()).remove();
  } else {
    remove_if_possible(file);
  }
  const auto found =
      std::ranges::find(paths_, path.native(), [](const fs::path& one) { return one.native(); });
  if (found != paths_.end()) {
    entries_.erase(entries_.begin() + (found - paths_.begin()));
    paths_.erase(found);
  }
}

void Inventory::add_evaluation(int64_t step, const Metrics& metrics) {
  const Entry* entry = own_at(step);
  if (entry == nullptr || !entry->metrics.empty()) {
    return;
  }
  entries_[entry - entries_.data()].metrics = metrics;
  StateScalars scalars{{fingerprint_path, evaluation_fingerprint_}};
  for (const auto& [name, value] : metrics) {
    scalars[{"run", "evaluation", name}] = value;
  }
  std::string bytes;
  put_scalars(bytes, scalars);
  const fs::path file = evaluation_file_of(entry->path);
  is_bucket_url(file.native()) ? BucketUrl(file.native()).write(bytes)
                               : write_file_atomically(file, bytes);
}

}  // namespace trainer::sdk
