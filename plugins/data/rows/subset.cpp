#include "rows/subset.h"

#include <charconv>
#include <string>

namespace trainer::data {
namespace {

int64_t share_of(int64_t whole, double share) {
  return static_cast<int64_t>(static_cast<double>(whole) * share);
}

}  // namespace

std::optional<Subset> Subset::parse(std::string_view text) {
  std::string bare(text);
  std::erase(bare, ' ');
  bare += ',';
  const char* next = bare.data();
  const char* end = next + bare.size();
  double last = 0;
  // Each number is followed by this letter, and is no less than the one before.
  const auto take = [&](double& number, char letter) {
    const auto [after, error] = std::from_chars(next, end, number);
    next = after + 1;
    return error == std::errc() && *after == letter && number >= std::exchange(last, number) &&
           number <= 1;
  };
  Subset subset;
  while (next != end) {
    auto& [from, to] = subset.ranges_.emplace_back();
    if (!take(from, '-') || !take(to, ',') || from == to) {
      return std::nullopt;
    }
  }
  return subset;
}

bool Subset::overlaps(const Subset& other) const {
  for (const auto& [from, to] : ranges_) {
    for (const auto& [other_from, other_to] : other.ranges_) {
      if (from < other_to && other_from < to) {
        return true;
      }
    }
  }
  return false;
}

int64_t Subset::size_within(int64_t whole) const {
  int64_t size = 0;
  for (const auto& [from, to] : ranges_) {
    size += share_of(whole, to) - share_of(whole, from);
  }
  return size;
}

int64_t Subset::place_of(int64_t index, int64_t whole) const {
  int64_t end = 0;
  for (const auto& [from, to] : ranges_) {
    index += share_of(whole, from) - end;
    end = share_of(whole, to);
    if (index < end) {
      break;
    }
  }
  return index;
}

}  // namespace trainer::data
