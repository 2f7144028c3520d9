// What happened to a run besides its steps, including what it has since gone back past.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "observe/events.h"

namespace trainer::report {

struct Mark {
  /// The kind is save, failure, stop, restart, regroup or rollback.
  std::string_view kind;
  int64_t step = 0;
  double time = 0;
  /// The step that the run had got to. If that is later, those in between were lost.
  int64_t reached = 0;
  std::string text;
  std::string path;
  /// The number of nearby marks of its kind that this one stands for, itself included.
  size_t count = 1;
};

class Timeline {
 public:
  void take(const Event& event);

  /// Returns the marks in the order of their events, and at most `most` of each kind.
  std::vector<Mark> marks(size_t most) const;
  /// How the last start ended: `failed`, or the reason of `done`. It is empty if that start is
  /// still running, or was killed.
  const std::string& ending() const { return ending_; }
  int64_t step() const { return step_; }
  double time() const { return time_; }

 private:
  Mark& add(std::string_view kind, const Event& event, std::string text);
  void go_back(std::string_view kind, const Event& event, std::string text);
  void take_start(const Event& start);
  void take_checkpoint(const Event& checkpoint);

  std::vector<Mark> marks_;
  /// Places in `marks_`, by step and tier.
  std::map<std::pair<int64_t, std::string>, size_t> saves_;
  std::string ending_;
  bool has_begun_ = false;
  int64_t step_ = 0;
  double time_ = 0;
};

}  // namespace trainer::report
