#include "chunk_plan.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include <trainer/sdk/checkpoint/box.h>

#include "bytes.h"

namespace trainer::orbax::zarr {
namespace {

// A reader has to check all of a chunk to trust any of it, and each chunk costs a key in the index.
constexpr int64_t chunks_in_an_array = 64;
constexpr int64_t least_chunk_goal = int64_t{256} << 10U;
/// Without OCDBT each chunk costs a file and a sync.
constexpr int64_t least_goal_for_files = int64_t{8} << 20U;
constexpr int64_t most_chunk_goal = int64_t{32} << 20U;

int64_t divide_up(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

/// A length that divides all cuts or, if that is tiny, the length of the longest tile.
int64_t period_of(const std::vector<int64_t>& edges) {
  int64_t common = 0;
  int64_t longest = 0;
  for (size_t index = 0; index + 1 < edges.size(); ++index) {
    common = std::gcd(common, edges[index]);
    longest = std::max(longest, edges[index + 1] - edges[index]);
  }
  return 2 * common >= longest ? common : longest;
}

/// The length of about `parts` parts. One that divides `length` needs no padding or handover.
int64_t split(int64_t length, int64_t parts) {
  for (int64_t distance = 0; distance <= parts; ++distance) {
    for (const int64_t count : {parts + distance, parts - (distance / 2)}) {
      if (length % count == 0) {
        return length / count;
      }
    }
  }
  return divide_up(length, parts);
}

Shape chunk_shape_for(const sdk::Tiling& tiling, int64_t least_goal) {
  Shape chunk(tiling.shape().size(), 1);
  const auto bytes_in = [&](const Shape& shape) {
    return element_count(shape) * static_cast<int64_t>(size_of(tiling.dtype()));
  };
  if (bytes_in(tiling.shape()) == 0) {
    return chunk;
  }
  for (size_t axis = 0; axis < chunk.size(); ++axis) {
    chunk[axis] = period_of(tiling.edges(axis));
  }
  const int64_t goal =
      std::clamp(bytes_in(tiling.shape()) / chunks_in_an_array, least_goal, most_chunk_goal);
  // Outer axes are split first, so that a chunk is contiguous in the memory of its writer.
  for (int64_t& length : chunk) {
    length = split(length, std::min(length, divide_up(bytes_in(chunk), goal)));
    if (length > 1 || bytes_in(chunk) <= 2 * goal) {
      break;
    }
  }
  return chunk;
}

}  // namespace

Shape middle_of(const Slice& box, const Shape& array_shape) {
  Shape middle = box.start;
  for (size_t axis = 0; axis < middle.size(); ++axis) {
    middle[axis] += std::min(box.extent[axis], array_shape[axis] - box.start[axis]) / 2;
  }
  return middle;
}

Array ChunkPlan::add(const std::string& name, const sdk::Tiling& tiling) {
  const Shape& chunk_shape = chunk_shapes_[name] =
      chunk_shape_for(tiling, variant_.use_ocdbt ? least_chunk_goal : least_goal_for_files);
  const Shape origin(chunk_shape.size(), 0);
  tiling.for_each_tile([&](const Slice& tile, int holder) {
    sdk::for_each_cell(tile, origin, chunk_shape, [&](const Shape&, const Slice& box) {
      if (const int writer = tiling.holder_of(middle_of(box, tiling.shape())); writer != holder) {
        donors_[writer].insert(holder);
      }
    });
  });
  return array_for(name, tiling.dtype(), tiling.shape());
}

Array ChunkPlan::array_for(const std::string& name, DType dtype, const Shape& shape) const {
  return to_write(name, dtype, shape, chunk_shapes_.at(name), variant_);
}

std::set<int> ChunkPlan::donors_of(int rank) const {
  const auto found = donors_.find(rank);
  return found == donors_.end() ? std::set<int>() : found->second;
}

ChunkPlan ChunkPlan::parse(std::string_view bytes, const Variant& variant) {
  ByteReader reader(bytes, "rank 0's plan of the chunks");
  ChunkPlan plan(variant);
  for (uint64_t arrays = reader.varint(); arrays > 0; --arrays) {
    const std::string name(reader.text());
    plan.chunk_shapes_[name] = reader.numbers();
  }
  while (!reader.rest().empty()) {
    const auto writer = static_cast<int>(reader.varint());
    plan.donors_[writer].insert(static_cast<int>(reader.varint()));
  }
  return plan;
}

std::string ChunkPlan::to_bytes() const {
  std::string bytes;
  put_varint(bytes, chunk_shapes_.size());
  for (const auto& [name, chunk_shape] : chunk_shapes_) {
    put_text(bytes, name);
    put_numbers(bytes, chunk_shape);
  }
  for (const auto& [writer, donors] : donors_) {
    for (const int donor : donors) {
      put_varint(bytes, static_cast<uint64_t>(writer));
      put_varint(bytes, static_cast<uint64_t>(donor));
    }
  }
  return bytes;
}

}  // namespace trainer::orbax::zarr
