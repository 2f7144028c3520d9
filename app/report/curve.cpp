#include "report/curve.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <span>

namespace trainer::report {

void Curve::put(int64_t step, double value) {
  if (!points_.empty() && points_.back().step >= step) {
    const auto place = std::ranges::lower_bound(points_, step, {}, &Point::step);
    if (place->step == step) {
      place->value = value;
      return;
    }
    drop_after(step);  // The run went back, and the line that said so is lost.
  }
  points_.push_back({step, value});
}

void Curve::drop_after(int64_t step) {
  points_.erase(std::ranges::upper_bound(points_, step, {}, &Point::step), points_.end());
}

std::vector<Bucket> Curve::buckets(size_t most) const {
  std::vector<Point> finite;
  std::ranges::copy_if(points_, std::back_inserter(finite),
                       [](const Point& point) { return std::isfinite(point.value); });
  const size_t size = (finite.size() + most - 1) / most;
  std::vector<Bucket> buckets;
  for (size_t start = 0; start < finite.size(); start += size) {
    const auto part = std::span(finite).subspan(start, std::min(size, finite.size() - start));
    const auto [low, high] = std::ranges::minmax(part, {}, &Point::value);
    double mean = 0;
    for (const Point& point : part) {
      mean += point.value / static_cast<double>(part.size());
    }
    buckets.push_back(
        {part.front().step, part.back().step, std::clamp(mean, low.value, high.value), low, high});
  }
  return buckets;
}

std::vector<NonFinite> Curve::non_finite(size_t most) const {
  if (points_.empty()) {
    return {};
  }
  // Merge by distance, not by count, so that a lone point is not drawn into a crowd far away.
  const int64_t reach = (points_.back().step - points_.front().step) / static_cast<int64_t>(most);
  std::array<std::vector<NonFinite>, 3> by_value;
  for (const Point& point : points_) {
    if (std::isfinite(point.value)) {
      continue;
    }
    auto& groups = by_value.at(std::isnan(point.value) ? 0 : point.value > 0 ? 1 : 2);
    if (groups.empty() || point.step - groups.back().first.step > reach) {
      groups.push_back({.first = point});
    }
    groups.back().last_step = point.step;
    ++groups.back().count;
  }
  std::vector<NonFinite> all;
  for (const auto& groups : by_value) {
    all.insert(all.end(), groups.begin(), groups.end());
  }
  return all;
}

}  // namespace trainer::report
