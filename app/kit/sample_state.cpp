#include "kit/sample_state.h"

#include <algorithm>
#include <format>
#include <limits>

#include <trainer/api/random.h>
#include <trainer/sdk/checkpoint/box.h>

namespace trainer::kit {

SampleState::SampleState(int64_t step, bool has_every_type) {
  tree.scalars = {{{"step"}, step}, {{"run", "id"}, run_id}};
  add("weight", DType::float32, {9, 31}, step);
  if (!has_every_type) {
    return;
  }
  for (int index = 0; index <= static_cast<int>(DType::float64); ++index) {
    const auto dtype = static_cast<DType>(index);
    add(std::format("layers.0.{}", name_of(dtype)), dtype, {3, 5, 7}, step);
  }
  add("no_axes", DType::int64, {}, step);
  tree.scalars.insert({{{"data", "flag"}, true},
                       {{"data", "largest"}, std::numeric_limits<int64_t>::max()},
                       {{"data", "real"}, 0.1},
                       {{"data", "text"}, "a \"wörd\"\n"}});
}

void SampleState::add(const std::string& name, DType dtype, const Shape& shape, int64_t step) {
  std::string& elements = memory_.emplace_back(element_count(shape) * size_of(dtype), '\0');
  // With the second bit of each byte clear, no exponent is all ones.
  const uint64_t mask = dtype == DType::boolean ? 1 : 0xbf;
  const uint64_t key = random::derive(step, name);
  for (size_t place = 0; place < elements.size(); ++place) {
    elements[place] = static_cast<char>(random::derive(key, place) & mask);
  }
  tree.arrays.push_back(
      {{"model", name}, dtype, shape, Slice::whole(shape), elements.data(), &host_memory()});
}

size_t SampleState::bytes() const {
  size_t total = 0;
  for (const std::string& elements : memory_) {
    total += elements.size();
  }
  return total;
}

void SampleState::fill(char byte) {
  for (std::string& elements : memory_) {
    std::ranges::fill(elements, byte);
  }
}

std::string SampleState::difference_from(CheckpointReader& reader) const {
  for (const auto& [path, value] : tree.scalars) {
    const auto found = reader.scalars().find(path);
    if (found == reader.scalars().end() || found->second != value) {
      return std::format("the scalar {} is missing or changed", describe(path));
    }
  }
  for (const StateArray& array : tree.arrays) {
    const auto stored = std::ranges::find(reader.arrays(), array.path, &StoredArray::path);
    if (stored == reader.arrays().end() || stored->dtype != array.dtype ||
        stored->shape != array.shape) {
      return std::format("{} is missing, or of another type or shape", describe(array.path));
    }
    Slice inner = array.slice;
    for (size_t axis = 0; axis < array.shape.size(); ++axis) {
      inner.start[axis] = 1;
      inner.extent[axis] -= 2;
    }
    for (const Slice& box : {array.slice, inner}) {
      std::vector<std::byte> expected(sdk::size_of(box, array.dtype));
      std::vector<std::byte> read(expected.size());
      sdk::copy_overlap(array.slice, {static_cast<const std::byte*>(array.data), array.bytes()},
                        box, expected, array.dtype);
      reader.read(array.path, box, read);
      if (read != expected) {
        return std::format("{} has other elements in {} at {}", describe(array.path),
                           describe(box.extent), describe(box.start));
      }
    }
  }
  return "";
}

}  // namespace trainer::kit
