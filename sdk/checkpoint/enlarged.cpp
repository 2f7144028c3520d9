#include <trainer/sdk/checkpoint/enlarged.h>

#include <algorithm>

#include <trainer/sdk/checkpoint/slabs.h>

namespace trainer::sdk {
namespace {

/// Sums in the order of the rows, so that every worker of any mesh gets the same bits.
std::vector<std::byte> mean_row_of(CheckpointReader& reader, const StoredArray& matrix) {
  constexpr size_t slab_elements = size_t{1} << 20U;
  std::vector<double> sums(matrix.shape[1]);
  for_each_slab(Slice::whole(matrix.shape), slab_elements, [&](const Slice& slab) {
    const std::vector<double> values = read_reals(reader, matrix, slab);
    for (int64_t row = 0; row < slab.extent[0]; ++row) {
      for (int64_t column = 0; column < slab.extent[1]; ++column) {
        sums[slab.start[1] + column] += values[(row * slab.extent[1]) + column];
      }
    }
  });
  for (double& sum : sums) {
    sum /= static_cast<double>(matrix.shape[0]);
  }
  std::vector<std::byte> mean(sums.size() * size_of(matrix.dtype));
  encode(sums, matrix.dtype, mean);
  return mean;
}

}  // namespace

void Enlarged::enlarge(const StatePath& path, const Shape& shape, Fill fill) {
  StoredArray& array = *std::ranges::find(arrays_, path, &StoredArray::path);
  growths_.try_emplace(path, Growth{array, fill});
  array.shape = shape;
}

void Enlarged::read_all(std::span<const ArrayRead> reads) {
  std::vector<ArrayRead> plain;
  for (const ArrayRead& read : reads) {
    const auto found = growths_.find(read.path);
    if (found == growths_.end() || lies_within(read.slice, found->second.stored.shape)) {
      plain.push_back(read);
    } else {
      read_grown(found->second, read);
    }
  }
  source_->read_all(plain);
}

void Enlarged::read_grown(Growth& growth, const ArrayRead& read) {
  constexpr size_t slab_elements = size_t{8} << 20U;
  const StoredArray& stored = growth.stored;
  const Slice& box = read.slice;
  if (growth.fill == Fill::zeros) {
    std::ranges::fill(read.destination, std::byte{0});
  } else {
    if (growth.mean_row.empty()) {
      growth.mean_row = mean_row_of(*source_, stored);
    }
    for (int64_t row = std::max(box.start[0], stored.shape[0]); row < box.start[0] + box.extent[0];
         ++row) {
      copy_overlap({{row, 0}, {1, stored.shape[1]}}, growth.mean_row, box, read.destination,
                   stored.dtype);
    }
  }
  if (const Slice old = Slice::whole(stored.shape); overlaps(box, old)) {
    std::vector<std::byte> elements;
    for_each_slab(overlap(box, old), slab_elements, [&](const Slice& slab) {
      elements.resize(size_of(slab, stored.dtype));
      source_->read(stored.path, slab, elements);
      copy_overlap(slab, elements, box, read.destination, stored.dtype);
    });
  }
}

}  // namespace trainer::sdk
