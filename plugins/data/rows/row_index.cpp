// An index holds its Counts, each sequence's first piece and then their total, and the pieces.
#include "rows/row_index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

namespace trainer::data {
namespace {

using Piece = RowIndex::Piece;

/// An example is one piece, while a text is cut into pieces of `length`.
std::vector<Piece> pieces_in(const Shard& shard, int64_t begin, int64_t end, int64_t length,
                             const ExampleLimit& limit, RowIndex::Counts& counts) {
  std::vector<Piece> pieces;
  const Shard::Targets all_targets = shard.targets(0, begin < end ? shard.size() : 0);
  for (int64_t index = 0; index < shard.documents() && begin < end; ++index) {
    Shard::Document document = shard.document(index);
    const int64_t past = document.first + document.size;
    if (past <= begin || (document.is_example ? past > end : document.first >= end)) {
      continue;
    }
    if (!document.is_example) {
      document.first = std::max(document.first, begin);
      document.size = std::min(past, end) - document.first;
      if (document.size < 2) {
        continue;
      }
    }
    ++counts.documents;
    const bool is_overlong = document.is_example && document.size - 1 > limit.length;
    counts.overlong += is_overlong ? 1 : 0;
    if (is_overlong && limit.overlong == Overlong::drop) {
      ++counts.dropped;
      continue;
    }
    const int64_t size = is_overlong ? limit.length + 1 : document.size;
    int64_t targets = 0;
    for (int64_t place = 1; place < size; ++place) {
      targets += all_targets.has(document.first + place) ? 1 : 0;
    }
    if (targets == 0) {
      ++counts.left_out;
      continue;
    }
    counts.cut += is_overlong ? 1 : 0;
    counts.inputs += size - 1;
    counts.targets += targets;
    const int64_t stride = document.is_example ? limit.length : length;
    for (int64_t offset = 0; offset < size - 1; offset += stride) {
      pieces.push_back({document.first + offset, std::min(size - offset, stride + 1)});
    }
  }
  return pieces;
}

/// Best-fit decreasing: the longest pieces go first, each into the fullest sequence with room.
/// A piece that is longer than `length` stays alone.
std::vector<size_t> pack(const std::vector<Piece>& pieces, int64_t length) {
  std::vector<size_t> order(pieces.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t piece) { return pieces[piece].size; });
  std::vector<size_t> rows(pieces.size());
  std::multimap<int64_t, size_t> by_room;
  for (const size_t piece : order) {
    const int64_t inputs = pieces[piece].size - 1;
    auto fullest = by_room.lower_bound(inputs);
    if (fullest == by_room.end()) {
      fullest = by_room.emplace(length, piece);  // A row is known by its longest piece.
    }
    auto row = by_room.extract(fullest);
    rows[piece] = row.mapped();
    row.key() -= inputs;
    by_room.insert(std::move(row));
  }
  return rows;
}

template <class T>
void put_raw(std::string& bytes, const T& value) {
  bytes.append(std::bit_cast<std::array<char, sizeof(T)>>(value).data(), sizeof(T));
}

}  // namespace

std::string RowIndex::build(const Shard& shard, int64_t begin, int64_t end, const RowRules& rules,
                            const ExampleLimit& limit) {
  Counts counts;
  const std::vector<Piece> pieces = pieces_in(shard, begin, end, rules.length, limit, counts);
  std::vector<size_t> order(pieces.size());
  std::iota(order.begin(), order.end(), 0);
  const std::vector<size_t> rows = rules.packing ? pack(pieces, rules.length) : order;
  std::ranges::stable_sort(order, {}, [&](size_t piece) { return rows[piece]; });

  std::string firsts;
  std::string sorted;
  for (size_t place = 0; place < order.size(); ++place) {
    if (place == 0 || rows[order[place]] != rows[order[place - 1]]) {
      put_raw<uint64_t>(firsts, place);
      ++counts.rows;
    }
    put_raw(sorted, pieces[order[place]]);
  }
  put_raw<uint64_t>(firsts, order.size());
  std::string bytes;
  put_raw(bytes, counts);
  return with_block_checksums(bytes + firsts + sorted);
}

RowIndex::RowIndex(Blob blob) : blob_(std::move(blob)), counts_(blob_.element<Counts>(0, 0)) {
  if (counts_.rows < 0 || std::cmp_greater_equal(counts_.rows, blob_.size() / 8)) {
    blob_.damaged("it counts more rows than it has");
  }
}

std::vector<Piece> RowIndex::pieces_of(int64_t row, const Shard& shard, int64_t length) const {
  const uint64_t pieces_offset = sizeof(Counts) + ((counts_.rows + 1) * sizeof(int64_t));
  const auto require = [&](bool holds) {
    if (!holds) {
      blob_.damaged("it is not the index of these tokens");
    }
  };
  const auto first = blob_.element<int64_t>(sizeof(Counts), row);
  const auto end = blob_.element<int64_t>(sizeof(Counts), row + 1);
  require(first >= 0 && first <= end && end - first <= length);
  std::vector<Piece> pieces(end - first);
  blob_.read(pieces_offset + (first * sizeof(Piece)), std::as_writable_bytes(std::span(pieces)));
  for (const Piece& piece : pieces) {
    require(piece.size > 1 && piece.size - 1 <= length && piece.first >= 0 &&
            piece.first <= shard.size() - piece.size);
    length -= piece.size - 1;
  }
  return pieces;
}

}  // namespace trainer::data
