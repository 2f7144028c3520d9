#include <trainer/sdk/checkpoint/packed_views.h>

#include <algorithm>
#include <functional>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/system/task_pool.h>

namespace trainer::sdk {
namespace {

/// The rows of a read, in whole blocks, for converting it between its packed and its plain form.
struct WholeBlocks {
  /// The columns from `first` to `end` are widened to blocks.
  WholeBlocks(PackedName its_name, int64_t first, int64_t end)
      : name(std::move(its_name)),
        first_column(first / packed_block * packed_block),
        columns(std::min(name.columns, (end + packed_block - 1) / packed_block * packed_block) -
                first_column) {}

  /// Calls `visit` with the plain boxes of a few of the slice's rows at a time, in their order.
  void for_each_band(const Slice& slice, const std::function<void(const Slice&)>& visit) const {
    constexpr int64_t band_elements = 4 << 20;
    Slice rows = slice;
    rows.start.back() = 0;
    rows.extent.back() = 1;
    for_each_slab(rows, std::max<int64_t>(1, band_elements / columns), [&](Slice band) {
      band.start.back() = first_column;
      band.extent.back() = columns;
      visit(band);
    });
  }

  PackedName name;
  int64_t first_column;
  int64_t columns;
};

/// Copies what of `box` lies within the read.
void deliver(const Slice& box, const void* elements, size_t size, const ArrayRead& read) {
  for_each_run(box, read.slice, [&](const Run& run) {
    std::copy_n(static_cast<const std::byte*>(elements) + (run.source * size), run.length * size,
                &read.destination[run.destination * size]);
  });
}

class UnpackedView final : public CheckpointReader {
 public:
  explicit UnpackedView(CheckpointReader& source) : source_(&source) {
    for (const StoredArray& array : source.arrays()) {
      const std::optional<StoredArray> plain = plain_form_of(array);
      arrays_.push_back(plain.value_or(array));
      if (plain) {
        packed_paths_[plain->path] = array.path;
      }
    }
  }

  bool is_needed() const { return !packed_paths_.empty(); }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return source_->scalars(); }
  const CheckpointFacts& facts() const override { return source_->facts(); }

  void read_all(std::span<const ArrayRead> reads) override {
    std::vector<ArrayRead> others;
    for (const ArrayRead& read : reads) {
      const auto found = packed_paths_.find(read.path);
      if (found == packed_paths_.end()) {
        others.push_back(read);
      } else if (!read.destination.empty()) {
        unpack(found->second, read);
      }
    }
    source_->read_all(others);
  }

 private:
  void unpack(const StatePath& path, const ArrayRead& read) const {
    const int64_t first = read.slice.start.back();
    const WholeBlocks blocks(PackedName::parse(path.back()).value(), first,
                             first + read.slice.extent.back());
    std::vector<std::byte> bytes;
    std::vector<float> values;
    blocks.for_each_band(read.slice, [&](const Slice& band) {
      const Slice box = packed(band, blocks.name.packing);
      bytes.resize(element_count(box.extent));
      source_->read(path, box, bytes);
      values.resize(element_count(band.extent));
      unpack_rows(blocks.name.packing, bytes.data(), blocks.columns, values);
      deliver(band, values.data(), sizeof(float), read);
    });
  }

  CheckpointReader* source_;
  std::vector<StoredArray> arrays_;
  std::map<StatePath, StatePath> packed_paths_;
};

}  // namespace

std::optional<StoredArray> plain_form_of(const StoredArray& array) {
  const std::optional name = PackedName::parse(array.path.back());
  if (!name || array.dtype != DType::uint8 || array.shape.empty() ||
      array.shape.back() != packed_bytes(name->packing, name->columns)) {
    return std::nullopt;
  }
  StoredArray plain{array.path, DType::float32, array.shape};
  plain.path.back() = name->name;
  plain.shape.back() = name->columns;
  return plain;
}

std::unique_ptr<CheckpointReader> with_arrays_unpacked(CheckpointReader& source) {
  auto view = std::make_unique<UnpackedView>(source);
  return view->is_needed() ? std::move(view) : nullptr;
}

void PackedView::add(const StoredArray& array) {
  arrays_.push_back(array);
  is_stored_[array.path] = std::ranges::any_of(stored_->arrays(), [&](const StoredArray& other) {
    return other.path == array.path && other.shape == array.shape && other.dtype == array.dtype;
  });
}

void PackedView::read_all(std::span<const ArrayRead> reads) {
  std::vector<ArrayRead> plain;
  std::vector<ArrayRead> stored;
  for (const ArrayRead& read : reads) {
    const auto found = is_stored_.find(read.path);
    if (found == is_stored_.end()) {
      plain.push_back(read);
    } else if (found->second) {
      stored.push_back(read);
    } else if (!read.destination.empty()) {
      pack(read);
    }
  }
  plain_->read_all(plain);
  stored_->read_all(stored);
}

// The next band is read while those before it are packed.
void PackedView::pack(const ArrayRead& read) {
  constexpr int threads = 4;
  constexpr size_t bytes_in_flight = size_t{64} << 20U;
  const PackedName name = PackedName::parse(read.path.back()).value();
  const int64_t size = block_bytes(name.packing);
  const int64_t end = read.slice.start.back() + read.slice.extent.back();
  const WholeBlocks blocks(name, read.slice.start.back() / size * packed_block,
                           (end + size - 1) / size * packed_block);
  StatePath path = read.path;
  path.back() = name.name;
  TaskPool pool(threads, bytes_in_flight);
  blocks.for_each_band(read.slice, [&](const Slice& band) {
    std::vector<float> values(element_count(band.extent));
    plain_->read(path, band, std::as_writable_bytes(std::span(values)));
    const size_t cost = values.size() * sizeof(float);
    pool.add(cost, [&, box = packed(band, name.packing), values = std::move(values)] {
      std::vector<std::byte> bytes(element_count(box.extent));
      pack_rows(name.packing, values, blocks.columns, bytes.data());
      deliver(box, bytes.data(), 1, read);
    });
  });
  pool.finish();
}

}  // namespace trainer::sdk
