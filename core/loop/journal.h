// Reports a run's events to the console, the metrics file and TensorBoard.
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

/// The metrics lines of the last few steps and evaluations, keyed by their order in the run. Every
/// worker keeps them, since the worker that writes them down may die first.
using RecentLines = std::map<int64_t, std::string>;

/// Every worker has a journal, but only rank 0 opens it.
class Journal {
 public:
  Journal(Assembly& assembly, RecentLines& recent) : assembly_(assembly), recent_(recent) {}
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  void open(const RunFolder& folder, Logging& logging);
  Events& events() { return events_; }

  /// Logs a step or an evaluation. A result that the other workers may not have reached is held
  /// back until the next generation has adopted it.
  void note_result(const Event& event, bool is_agreed);

  void note_folder(const RunFolder& folder) const;
  void note_start(int64_t step, const Value::List& pids, double began,
                  const std::string& evaluation_fingerprint);
  /// Every worker calls it. `source` is the tier that the state came from.
  void note_regroup(int64_t step, const elastic::Formation& formation, std::string_view source,
                    double seconds);
  /// The rollback skips the sequences from `first_row` up to `reached.next_row`.
  void note_rollback(const Progress& restored, const std::string& cause, const Progress& reached,
                     int64_t first_row);
  void note_end(int64_t step, std::string_view reason, const std::string& digest);
  /// Any thread may call it.
  void note_failure(const Failure& failure, int64_t step);

 private:
  void describe_run(int64_t step) const;
  /// Returns the step that the metrics file has reached afterwards.
  int64_t add_missing_lines(int64_t step);

  Assembly& assembly_;
  RecentLines& recent_;
  Events events_;
  // These are null until the journal is opened.
  Logging* logging_ = nullptr;
  MetricsFile* metrics_ = nullptr;
  Observer* tensorboard_ = nullptr;
};

}  // namespace trainer
