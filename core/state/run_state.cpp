#include "state/run_state.h"

#include <algorithm>
#include <format>
#include <sstream>

#include <trainer/api/error.h>

namespace trainer {
namespace {

constexpr int64_t record_version = 1;

/// Calls `visit(path, field)` for each field, so that writing and reading cannot drift apart.
template <class Record, class Visit>
void visit_record(Record& record, const Visit& visit) {
  visit({"step"}, record.progress.step);
  visit({"scheduler", "position"}, record.progress.updates);
  visit({"optimizer", "num_updates"}, record.progress.optimizer_updates);
  visit({"scaler", "loss_scale"}, record.progress.scaler.loss_scale);
  visit({"scaler", "steps_since_rescale"}, record.progress.scaler.steps_since_rescale);
  visit({"scaler", "overflows_since_rescale"}, record.progress.scaler.overflows_since_rescale);
  visit({"scaler", "num_skipped_steps"}, record.progress.skips);
  visit({"data", "next_row"}, record.progress.next_row);
  visit({"data", "fingerprint"}, record.data_fingerprint);
  visit({"data", "evaluation_fingerprint"}, record.evaluation_fingerprint);
  visit({"run", "first_step"}, record.progress.first_step);
  visit({"run", "steps_before_schedule"}, record.progress.steps_before_schedule);
  visit({"run", "id"}, record.id);
  visit({"run", "branch"}, record.branch);
  visit({"run", "start_id"}, record.start_id);
  visit({"run", "config"}, record.config);
  visit({"run", "consecutive_skips"}, record.progress.consecutive_skips);
  visit({"run", "evaluation_pending"}, record.progress.evaluation_pending);
  visit({"run", "mean_loss"}, record.progress.mean_loss);
  visit({"run", "rollbacks"}, record.progress.guard.rollbacks);
  visit({"run", "diverged_at"}, record.progress.guard.diverged_at);
}

/// Visits the fields that are stored only where they are not 0.
template <class Record, class Visit>
void visit_optional(Record& record, const Visit& visit) {
  visit({"run", "rows_short"}, record.progress.rows_short);
  visit({"run", "tokens"}, record.progress.tokens);
  visit({"run", "budget_step"}, record.progress.budget_step);
  visit({"run", "changed_at"}, record.progress.changed_at);
  visit({"run", "went_back_to"}, record.progress.guard.went_back_to);
  visit({"run", "rewarming", "from"}, record.rewarming.from);
  visit({"run", "rewarming", "updates"}, record.rewarming.updates);
}

StatePath rewarming_share(size_t index) {
  return {"run", "rewarming", "shares", std::to_string(index)};
}

bool assign(int64_t& field, const Value& value) {
  field = value.holds<int64_t>() ? value.integer() : -1;
  // Counters keep rising from here, and must not overflow.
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

[[noreturn]] void lacks(const StatePath& path, const std::filesystem::path& checkpoint) {
  throw Damage(std::format("{} has no valid {}", checkpoint.string(), describe(path)));
}

}  // namespace

StateScalars scalars_under(const StatePath& root, const StateScalars& scalars) {
  StateScalars found;
  for (const auto& [path, value] : scalars) {
    if (path.size() > root.size() && std::equal(root.begin(), root.end(), path.begin())) {
      found.emplace(StatePath(path.begin() + std::ssize(root), path.end()), value);
    }
  }
  return found;
}

StateScalars collect_scalars(const RunRecord& record, const StatefulComponents& components) {
  StateScalars scalars{{{"run", "format"}, record_version}};
  visit_record(record, [&](const StatePath& path, const auto& field) { scalars[path] = field; });
  visit_optional(record, [&](const StatePath& path, int64_t field) {
    if (field != 0) {
      scalars[path] = field;
    }
  });
  for (size_t index = 0; index < record.rewarming.shares.size(); ++index) {
    scalars[rewarming_share(index)] = record.rewarming.shares[index];
  }
  for (const auto& [name, value] : record.evaluation) {
    // A model may name a metric in a way that no format can store.
    if (!name.empty() && name.find_first_of("/~") == std::string::npos) {
      scalars[{"run", "evaluation", name}] = value;
    }
  }
  for (const auto& [step, count] : record.progress.guard.skipped_steps) {
    scalars[{"data", "skipped_steps", std::to_string(step)}] = count;
  }
  for (const auto& [root, component] : components) {
    for (const auto& [path, value] : component->save_state()) {
      StatePath whole = root;
      whole.insert(whole.end(), path.begin(), path.end());
      scalars[whole] = value;
    }
  }
  return scalars;
}

void check_record_version(const StateScalars& scalars, const std::filesystem::path& checkpoint) {
  const auto version = scalars.find({"run", "format"});
  if (version != scalars.end() && version->second.holds<int64_t>() &&
      version->second.integer() > record_version) {
    throw Refusal(
        std::format("{} holds a run of version {}, and this trainer reads up to {}; upgrade it",
                    checkpoint.string(), version->second.integer(), record_version));
  }
}

RunRecord read_record(const StateScalars& scalars, const std::filesystem::path& checkpoint) {
  if (!has_record(scalars)) {
    throw Refusal(
        std::format("{} was not written by a run of trainer; to continue training from it, name it "
                    "as run.init_from",
                    checkpoint.string()));
  }
  check_record_version(scalars, checkpoint);
  RunRecord record;
  visit_record(record, [&](const StatePath& path, auto& field) {
    const auto found = scalars.find(path);
    if (found == scalars.end() || !assign(field, found->second)) {
      lacks(path, checkpoint);
    }
  });
  visit_optional(record, [&](const StatePath& path, int64_t& field) {
    if (scalars.contains(path) && !assign(field, scalars.at(path))) {
      lacks(path, checkpoint);
    }
  });
  for (size_t index = 0; scalars.contains(rewarming_share(index)); ++index) {
    if (!assign(record.rewarming.shares.emplace_back(), scalars.at(rewarming_share(index)))) {
      lacks(rewarming_share(index), checkpoint);
    }
  }
  for (const auto& [path, value] : scalars_under({"run", "evaluation"}, scalars)) {
    if (value.holds<double>()) {
      record.evaluation[path.front()] = value.real();
    }
  }
  for (const auto& [path, value] : scalars_under({"data", "skipped_steps"}, scalars)) {
    int64_t step = 0;
    std::istringstream(path.front()) >> step;
    if (!assign(record.progress.guard.skipped_steps[step], value)) {
      lacks({"data", "skipped_steps"}, checkpoint);
    }
  }
  return record;
}

void read_into(RunRecord& record, const std::string& root, const StateScalars& scalars,
               const std::filesystem::path& checkpoint) {
  visit_record(record, [&](const StatePath& path, auto& field) {
    const auto found = scalars.find(path);
    if (path.front() == root && found != scalars.end() && !assign(field, found->second)) {
      lacks(path, checkpoint);
    }
  });
}

void restore_components(const StatefulComponents& components, const StateScalars& scalars) {
  for (const auto& [root, component] : components) {
    if (const StateScalars own = scalars_under(root, scalars); !own.empty()) {
      component->restore_state(own);
    }
  }
}

}  // namespace trainer
