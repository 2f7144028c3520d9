// Ranges of a list, given as shares of it, as in Model Zoo: "0.1-0.35,0.8-1".
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace trainer::data {

class Subset {
 public:
  /// Nothing unless the ranges rise from 0 to 1 and do not overlap.
  static std::optional<Subset> parse(std::string_view text);

  bool overlaps(const Subset& other) const;
  int64_t size_within(int64_t whole) const;
  /// Where in the whole list the subset's entry `index` lies.
  int64_t place_of(int64_t index, int64_t whole) const;

 private:
  std::vector<std::pair<double, double>> ranges_;
};

}  // namespace trainer::data
