#include <trainer/sdk/checkpoint/untrained_rows.h>

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include <trainer/sdk/checkpoint/slabs.h>

namespace trainer::sdk {
namespace {

/// The first columns of a table, less their means. They are enough to tell rows apart.
class RowSample {
 public:
  RowSample(CheckpointReader& reader, const StoredArray& table)
      : rows_(table.shape[0]),
        width_(std::min<int64_t>(table.shape[1], 64)),
        values_(read_reals(reader, table, {{0, 0}, {rows_, width_}})) {
    std::vector<double> means(width_);
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t column = 0; column < width_; ++column) {
        means[column] += at(row)[column] / static_cast<double>(rows_);
      }
    }
    double spread = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t column = 0; column < width_; ++column) {
        const double value = at(row)[column] -= means[column];
        spread += value * value / static_cast<double>(rows_);
      }
    }
    // Twins are nearer to each other than this share of a usual row's distance from the mean.
    constexpr double nearness = 0.1;
    twin_distance_ = nearness * nearness * spread;
  }

  int64_t width() const { return width_; }

  /// A bit for each of some columns, set where the row is above the mean.
  size_t signs(int64_t row, int64_t first, int64_t count) {
    size_t bits = 0;
    for (const double value : std::span(at(row) + first, std::min(count, width_ - first))) {
      bits = (bits << 1U) | (value > 0 ? 1U : 0U);
    }
    return bits;
  }

  bool are_twins(int64_t one, int64_t other) {
    double distance = 0;
    for (int64_t column = 0; column < width_ && distance <= twin_distance_; ++column) {
      const double gap = at(one)[column] - at(other)[column];
      distance += gap * gap;
    }
    return one != other && distance <= twin_distance_;
  }

 private:
  double* at(int64_t row) { return values_.data() + (row * width_); }

  int64_t rows_;
  int64_t width_;
  std::vector<double> values_;
  /// Squared.
  double twin_distance_ = 0;
};

}  // namespace

// Comparing all pairs would take too long. Twins almost surely agree in all the signs of one of
// several bands of columns, which few other rows do, so only such rows are compared.
std::vector<int64_t> untrained_rows(CheckpointReader& reader, const StoredArray& table,
                                    const std::vector<int64_t>& rows) {
  constexpr int64_t band = 16;
  constexpr int64_t none = -1;
  RowSample sample(reader, table);
  std::set<int64_t> found;
  for (int64_t first = 0; first < sample.width(); first += band) {
    // The rows with the same signs form a linked list.
    std::vector<int64_t> last(size_t{1} << band, none);
    std::vector<int64_t> before(table.shape[0]);
    for (int64_t row = 0; row < table.shape[0]; ++row) {
      before[row] = std::exchange(last[sample.signs(row, first, band)], row);
    }
    for (const int64_t row : rows) {
      int64_t other = last[sample.signs(row, first, band)];
      while (other != none && !sample.are_twins(row, other)) {
        other = before[other];
      }
      if (other != none) {
        found.insert(row);
      }
    }
  }
  return {found.begin(), found.end()};
}

}  // namespace trainer::sdk
