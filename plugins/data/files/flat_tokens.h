// The parts that files with a plain array of tokens share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <span>
#include <string_view>
#include <vector>

#include "blob.h"

namespace trainer::data {

/// How such an array stores an id.
struct IdType {
  int64_t bytes = 0;
  void (*widen)(std::span<int64_t> tokens) = nullptr;

  template <class T>
  static constexpr IdType of() {
    // The ids lie at the front of the space that they grow to fill, so the last moves first.
    return {sizeof(T), [](std::span<int64_t> tokens) {
              const std::string_view ids(reinterpret_cast<const char*>(tokens.data()),
                                         tokens.size_bytes());
              for (int64_t place = std::ssize(tokens) - 1; place >= 0; --place) {
                tokens[place] = element_at<T>(ids, place);  // NOLINT(bugprone-signed-char-misuse)
              }
            }};
  }

  /// From the array that begins at `offset`.
  void read(const Blob& blob, uint64_t offset, int64_t first, std::span<int64_t> tokens) const {
    blob.read(offset + (first * bytes),
              std::as_writable_bytes(tokens).first(tokens.size() * bytes));
    widen(tokens);
  }
};

/// `TokenFile::starts_in`, by an index in which `start_of` rises with the document.
template <class StartOf>
std::vector<int64_t> starts_by_index(int64_t documents, const StartOf& start_of, int64_t first,
                                     int64_t count) {
  const auto all = std::views::iota(int64_t{0}, documents);
  std::vector<int64_t> starts;
  for (auto next = std::ranges::lower_bound(all, first, {}, start_of); next != all.end(); ++next) {
    const int64_t start = start_of(*next);
    if (start < first || start - first > count) {
      break;
    }
    starts.push_back(start - first);
  }
  return starts;
}

}  // namespace trainer::data
