#include "state/run_log.h"

#include <functional>
#include <initializer_list>
#include <string_view>

#include <trainer/api/error.h>

#include "observe/event_reader.h"
#include "observe/metrics_file.h"

namespace trainer {
namespace {

void for_each_event(const std::filesystem::path& run_dir,
                    std::initializer_list<std::string_view> names,
                    const std::function<void(const Event&)>& take) {
  const std::filesystem::path file = run_dir / MetricsFile::name;
  if (std::error_code ignored; is_regular_file(file, ignored)) {
    read_events(file, names, take);
  }
}

}  // namespace

std::optional<StoredCheckpoint> last_commit_in(const std::filesystem::path& run_dir) {
  std::map<int64_t, StoredCheckpoint> persistent;
  std::optional<StoredCheckpoint> local;
  for_each_event(run_dir, {"checkpoint", "start", "rollback"}, [&](const Event& event) {
    if (event.name() != "checkpoint") {
      persistent.erase(persistent.upper_bound(event.step()), persistent.end());
      local = local && local->step <= event.step() ? local : std::nullopt;
    } else if (event["tier"].holds<std::string>() && event["path"].holds<std::string>()) {
      const StoredCheckpoint stored{event.step(), event["tier"].string(), event["path"].string()};
      (stored.tier == persistent_tier ? persistent[stored.step] : local.emplace()) = stored;
    }
  });
  return persistent.empty() ? local : persistent.rbegin()->second;
}

std::map<int64_t, double> evaluations_in(const std::filesystem::path& run_dir,
                                         const std::string& metric) {
  std::map<int64_t, double> by_step;
  Value fingerprint;
  for_each_event(run_dir, {"eval", "start", "membership", "rollback"}, [&](const Event& event) {
    if (event.name() == "eval") {
      if (const Value& value = event[metric];
          event["initial"].empty() && (value.holds<double>() || value.holds<int64_t>())) {
        by_step[event.step()] = value.real();
      }
      return;
    }
    by_step.erase(by_step.upper_bound(event.step()), by_step.end());
    if (const Value& now = event["evaluation_fingerprint"]; !now.empty()) {
      if (!fingerprint.empty() && now != fingerprint) {
        by_step.clear();
      }
      fingerprint = now;
    }
  });
  return by_step;
}

bool has_our_events(const std::filesystem::path& run_dir) {
  bool found = false;
  try {
    for_each_event(run_dir, {"start"}, [&](const Event& event) {
      found = found || !event["trainable_parameters"].empty();
    });
  } catch (const Refusal&) {
    return false;  // It is not even text.
  }
  return found;
}

}  // namespace trainer
