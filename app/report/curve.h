#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace trainer::report {

struct Point {
  int64_t step = 0;
  double value = 0;
};

/// Neighbouring points as one. Its extremes keep their steps, so a spike stays where it was.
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

/// One quantity by step, along the path that the run has kept.
class Curve {
 public:
  /// Replaces what the step had.
  void put(int64_t step, double value);
  void drop_after(int64_t step);

  /// By step.
  const std::vector<Point>& points() const { return points_; }
  /// The finite points.
  std::vector<Bucket> buckets(size_t most) const;
  /// The others: at most `most` for each of the three values.
  std::vector<NonFinite> non_finite(size_t most) const;

 private:
  std::vector<Point> points_;
};

}  // namespace trainer::report
