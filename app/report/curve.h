// One quantity of a run by step, and its reduction to as many points as a chart can show.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace trainer::report {

struct Point {
  int64_t step = 0;
  double value = 0;
};

/// Merges neighbouring points. The extremes keep their steps, so a spike stays where it was.
struct Bucket {
  int64_t first_step = 0;
  int64_t last_step = 0;
  double mean = 0;
  Point low;
  Point high;
};

/// Neighbouring points with the same value, which is not finite.
struct NonFinite {
  Point first;
  int64_t last_step = 0;
  size_t count = 0;
};

/// A curve holds only the steps that the run has kept, and none that it went back past.
class Curve {
 public:
  /// Replaces what the step had.
  void put(int64_t step, double value);
  void drop_after(int64_t step);

  /// The points are sorted by step.
  const std::vector<Point>& points() const { return points_; }
  /// Merges the finite points into buckets.
  std::vector<Bucket> buckets(size_t most) const;
  /// Merges the other points, into at most `most` entries for each of NaN, inf and -inf.
  std::vector<NonFinite> non_finite(size_t most) const;

 private:
  std::vector<Point> points_;
};

}  // namespace trainer::report
