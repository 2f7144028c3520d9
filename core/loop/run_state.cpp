#include "loop/run_state.h"

#include <algorithm>
#include <format>
#include <map>
#include <span>

#include <trainer/api/error.h>

namespace trainer {
namespace {

constexpr int64_t record_version = 1;

/// Calls `visit(path, field)` for each field, so that writing and reading cannot drift apart.
template <class Record, class Visit>
void visit_record(Record& record, const Visit& visit) {
  visit({"step"}, record.progress.step);
  visit({"scheduler", "position"}, record.progress.updates);
  visit({"scaler", "loss_scale"}, record.progress.scaler.loss_scale);
  visit({"scaler", "steps_since_rescale"}, record.progress.scaler.steps_since_rescale);
  visit({"scaler", "overflows_since_rescale"}, record.progress.scaler.overflows_since_rescale);
  visit({"scaler", "num_skipped_steps"}, record.progress.skips);
  visit({"data", "next_row"}, record.progress.next_row);
  visit({"data", "fingerprint"}, record.data_fingerprint);
  visit({"data", "evaluation_fingerprint"}, record.evaluation_fingerprint);
  visit({"run", "id"}, record.id);
  visit({"run", "config"}, record.config);
  visit({"run", "consecutive_skips"}, record.progress.consecutive_skips);
  visit({"run", "evaluation_pending"}, record.progress.evaluation_pending);
}

bool assign(int64_t& field, const Value& value) {
  field = value.holds<int64_t>() ? value.integer() : -1;
  // Counters go on rising from here, and must not overflow.
  return field >= 0 && field < (int64_t{1} << 62U);
}

bool assign(double& field, const Value& value) {
  field = value.holds<double>() ? value.real() : -1;
  return field >= 0;
}

bool assign(bool& field, const Value& value) {
  field = value == Value(true);
  return value.holds<bool>();
}

bool assign(std::string& field, const Value& value) {
  field = value.holds<std::string>() ? value.string() : "";
  return value.holds<std::string>();
}

RunRecord read_record(const StateScalars& scalars, const std::filesystem::path& checkpoint) {
  const auto version = scalars.find({"run", "format"});
  if (version == scalars.end() || !version->second.holds<int64_t>()) {
    throw Refusal(std::format("{} was not written by a run of trainer", checkpoint.string()));
  }
  if (version->second.integer() > record_version) {
    throw Refusal(
        std::format("{} holds a run of version {}, and this trainer reads up to {}; upgrade it",
                    checkpoint.string(), version->second.integer(), record_version));
  }
  RunRecord record;
  visit_record(record, [&](const StatePath& path, auto& field) {
    const auto found = scalars.find(path);
    if (found == scalars.end() || !assign(field, found->second)) {
      throw Damage(std::format("{} has no valid {}", checkpoint.string(), describe(path)));
    }
  });
  return record;
}

StateScalars scalars_under(const StatePath& root, const StateScalars& scalars) {
  StateScalars found;
  for (const auto& [path, value] : scalars) {
    if (path.size() > root.size() && std::equal(root.begin(), root.end(), path.begin())) {
      found.emplace(StatePath(path.begin() + std::ssize(root), path.end()), value);
    }
  }
  return found;
}

std::span<std::byte> bytes_of(const StateArray& array) {
  return {static_cast<std::byte*>(array.data), array.bytes()};
}

}  // namespace

StateScalars collect_scalars(const RunRecord& record, const StatefulComponents& components) {
  StateScalars scalars{{{"run", "format"}, record_version}};
  visit_record(record, [&](const StatePath& path, const auto& field) { scalars[path] = field; });
  for (const auto& [root, component] : components) {
    for (const auto& [path, value] : component->save_state()) {
      StatePath whole = root;
      whole.insert(whole.end(), path.begin(), path.end());
      scalars[whole] = value;
    }
  }
  return scalars;
}

SavedRun::SavedRun(std::unique_ptr<CheckpointReader> reader, std::filesystem::path path)
    : reader_(std::move(reader)),
      path_(std::move(path)),
      record_(read_record(reader_->scalars(), path_)),
      settings_(parse_settings(record_.config, "the configuration in " + path_.string(), path_)) {}

void SavedRun::restore(const std::vector<StateArray>& arrays,
                       const StatefulComponents& components) const {
  std::map<StatePath, std::string> forms;
  const auto form_of = [](const auto& array) {
    return std::format("{} {}", name_of(array.dtype), describe(array.shape));
  };
  for (const StoredArray& stored : reader_->arrays()) {
    forms[stored.path] = form_of(stored);
  }
  for (const StateArray& array : arrays) {
    const std::string& stored = forms.try_emplace(array.path, "missing").first->second;
    if (stored != form_of(array)) {
      throw Refusal(std::format("{} is {} in {}, but this configuration needs {}",
                                describe(array.path), stored, path_.string(), form_of(array)));
    }
  }
  for (const StateArray& array : arrays) {
    restore_array(array);
  }
  for (const auto& [root, component] : components) {
    if (const StateScalars scalars = scalars_under(root, reader_->scalars()); !scalars.empty()) {
      component->restore_state(scalars);
    }
  }
}

void SavedRun::restore_array(const StateArray& array) const {
  if (array.memory->is_host()) {
    reader_->read(array.path, array.slice, bytes_of(array));
    return;
  }
  std::vector<std::byte> staged(array.bytes());
  reader_->read(array.path, array.slice, staged);
  array.memory->from_host(staged, array.data);
}

}  // namespace trainer
