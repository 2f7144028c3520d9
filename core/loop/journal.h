#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "assembly/assembly.h"
#include "observe/events.h"
#include "observe/logging.h"
#include "state/run_folder.h"
#include "world/elastic/notice.h"
#include "world/failure.h"

namespace trainer {

class MetricsFile;

/// The lines of the last few steps and evaluations that a worker has seen, by their order in a run.
/// Every worker has them, since the one that writes them down may die first.
using RecentLines = std::map<int64_t, std::string>;

/// What a run tells of itself. Every worker has one, and rank 0 opens it.
class Journal {
 public:
  Journal(Assembly& assembly, RecentLines& recent) : assembly_(assembly), recent_(recent) {}
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  void open(const RunFolder& folder, Logging& logging);
  Events& events() { return events_; }

  /// For a step or an evaluation. One that the other workers may not have finished is held back,
  /// until the next generation has adopted it.
  void note_result(const Event& event, bool is_agreed);

  void note_start(int64_t step, const Value::List& pids, double began,
                  const std::string& evaluation_fingerprint);
  /// Every worker calls it. `source` is the tier that the state came from.
  void note_regroup(int64_t step, const elastic::Formation& formation, std::string_view source,
                    double seconds);
  /// The rows from `first_row` up to those after `reached` are passed over.
  void note_rollback(const Progress& restored, const std::string& cause, const Progress& reached,
                     int64_t first_row);
  void note_end(int64_t step, std::string_view reason, const std::string& digest);
  /// Any thread may call it.
  void note_failure(const Failure& failure, int64_t step);

 private:
  void describe_run(int64_t step) const;
  /// Returns the step that the file then stands at.
  int64_t add_missing_lines(int64_t step);

  Assembly& assembly_;
  RecentLines& recent_;
  Events events_;
  // Null unless it is open.
  Logging* logging_ = nullptr;
  MetricsFile* metrics_ = nullptr;
  Observer* tensorboard_ = nullptr;
};

}  // namespace trainer
