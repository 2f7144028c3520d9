#include "zarr_reader.h"

#include <algorithm>
#include <format>
#include <limits>
#include <memory>
#include <ranges>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/io/checksum.h>

#include "bytes.h"

namespace trainer::orbax::zarr {
namespace {

/// The limit for a chunk that has to be decoded in memory. MaxText's have at most 2 GiB.
constexpr size_t largest_decoded_chunk = size_t{16} << 30U;
constexpr size_t index_entry_size = 2 * sizeof(uint64_t);

/// Reads a blob once from front to back, and computes the checksum of all that it passes.
class Scan {
 public:
  Scan(const Blob& blob, bool ends_with_crc)
      : blob_(&blob), ends_with_crc_(ends_with_crc), has_crc_(ends_with_crc || blob.crc) {}

  /// Offsets must rise from call to call.
  void read(uint64_t offset, std::span<std::byte> destination) {
    while (!destination.empty()) {
      size_t count = std::min(destination.size(), piece_size);
      if (offset >= scanned_ && count >= least_direct_read) {
        skip_to(offset);
        fetch(destination.first(count));
      } else {
        if (offset >= scanned_) {
          skip_to(offset);
          fill_window(piece_size);
        }
        count = std::min<size_t>(count, scanned_ - offset);
        std::ranges::copy(std::span(window_).last(scanned_ - offset).first(count),
                          destination.begin());
      }
      offset += count;
      destination = destination.subspan(count);
    }
  }

  void check() {
    if (!has_crc_) {
      return;
    }
    skip_to(end());
    uint32_t stored = blob_->crc.value_or(0);
    if (ends_with_crc_) {
      blob_->read(end(), std::as_writable_bytes(std::span(&stored, 1)));
    }
    if (stored != crc_) {
      damaged(blob_->where(), "its checksum does not match");
    }
  }

 private:
  /// Shorter runs share a buffer, to save system calls.
  static constexpr size_t least_direct_read = 4096;

  uint64_t end() const { return blob_->size() - (ends_with_crc_ ? crc_size : 0); }

  void fetch(std::span<std::byte> destination) {
    blob_->read(scanned_, destination);
    crc_ = has_crc_ ? sdk::crc32c(destination, crc_) : 0;
    scanned_ += destination.size();
  }

  void fill_window(uint64_t wanted) {
    window_.resize(std::min({wanted, uint64_t{piece_size}, end() - scanned_}));
    fetch(window_);
  }

  void skip_to(uint64_t offset) {
    while (has_crc_ && scanned_ < offset) {
      fill_window(offset - scanned_);
    }
    scanned_ = offset;
  }

  const Blob* blob_;
  bool ends_with_crc_;
  bool has_crc_;
  uint64_t scanned_ = 0;
  uint32_t crc_ = 0;
  /// The bytes that end at `scanned_`, whenever a later read can begin before that.
  std::vector<std::byte> window_;
};

Blob decode(const Blob& blob, const std::vector<ByteCodec>& codecs, size_t chunk_size) {
  if (codecs.empty()) {
    return blob;
  }
  // No stage is much larger than the elements, but for the index of a shard with tiny inner chunks.
  constexpr size_t slack = size_t{1} << 20U;
  const size_t limit = std::min((2 * chunk_size) + slack, largest_decoded_chunk);
  std::string bytes = blob.read_all(limit);
  for (const ByteCodec codec : std::views::reverse(codecs)) {
    if (codec == ByteCodec::zstd) {
      bytes = decompress_zstd(bytes, limit, blob.where());
    } else {
      bytes.resize(without_crc(bytes, blob.where()).size());
    }
  }
  return {std::move(bytes), blob.where()};
}

/// Fills one slice from the chunks that it touches. Boxes are in the coordinates of the array.
class SliceReader {
 public:
  SliceReader(const Array& array, Slice slice, std::span<std::byte> destination, ChunkCache& cache)
      : array_(&array),
        slice_(std::move(slice)),
        destination_(destination),
        element_size_(size_of(array.dtype)),
        cache_(&cache) {}

  void read_chunk(const Blob& blob, const Codecs& codecs, const Slice& box) const {
    if (codecs.sharding) {
      read_shard(decode(blob, codecs.byte_codecs, size_of_box(box)), *codecs.sharding, box);
    } else if (codecs.byte_codecs == std::vector{ByteCodec::crc32c}) {
      read_elements(blob, true, box);
    } else {
      read_elements(decoded_elements(blob, codecs, box), false, box);
    }
  }

  void fill_with_zeros(const Slice& box) const {
    sdk::for_each_run(box, slice_,
                      [&](const sdk::Run& run) { std::ranges::fill(part(run), std::byte{0}); });
  }

 private:
  size_t size_of_box(const Slice& box) const { return sdk::size_of(box, array_->dtype); }

  Blob decoded_elements(const Blob& blob, const Codecs& codecs, const Slice& box) const {
    const auto decode_now = [&] { return decode(blob, codecs.byte_codecs, size_of_box(box)); };
    const int64_t elements = element_count(sdk::overlap(box, Slice::whole(array_->shape)).extent);
    const int64_t wanted = element_count(sdk::overlap(box, slice_).extent);
    return codecs.byte_codecs.empty() || wanted == elements
               ? decode_now()
               : cache_->get(array_->name + describe(box.start), elements, wanted, decode_now);
  }

  std::span<std::byte> part(const sdk::Run& run) const {
    return destination_.subspan(run.destination * element_size_, run.length * element_size_);
  }

  void read_elements(const Blob& blob, bool has_crc, const Slice& box) const {
    const size_t expected = size_of_box(box) + (has_crc ? crc_size : 0);
    if (blob.size() != expected) {
      damaged(blob.where(), std::format("a chunk has {} bytes, not {} as {} has it", blob.size(),
                                        expected, array_->where));
    }
    Scan scan(blob, has_crc);
    sdk::for_each_run(box, slice_, [&](const sdk::Run& run) {
      scan.read(run.source * element_size_, part(run));
    });
    scan.check();
  }

  void read_shard(const Blob& shard, const Sharding& sharding, const Slice& box) const {
    const Slice grid = sdk::grid_of(box.extent, sharding.inner_shape);
    const size_t index_size = (static_cast<size_t>(element_count(grid.extent)) * index_entry_size) +
                              (sharding.index_has_crc ? crc_size : 0);
    if (index_size > shard.size()) {
      damaged(shard.where(), "a shard is too short to hold its index");
    }
    const std::string stored =
        shard.part(sharding.index_at_start ? 0 : shard.size() - index_size, index_size)
            .read_all(largest_decoded_chunk);
    const std::string_view index =
        sharding.index_has_crc ? without_crc(stored, shard.where()) : std::string_view(stored);

    const auto read_inner = [&](const Shape& cell, const Slice& inner) {
      ByteReader entry(index.substr(sdk::offset_in(grid, cell) * index_entry_size), shard.where());
      const auto offset = entry.fixed<uint64_t>();
      const auto length = entry.fixed<uint64_t>();
      constexpr uint64_t missing = std::numeric_limits<uint64_t>::max();
      if (offset != missing || length != missing) {
        read_chunk(shard.part(offset, length), sharding.inner_codecs, inner);
      } else if (array_->sparse) {
        fill_with_zeros(inner);
      } else {
        damaged(shard.where(), std::format("it lacks the inner chunk {}", describe(cell)));
      }
    };
    sdk::for_each_cell(sdk::overlap(box, slice_), box.start, sharding.inner_shape, read_inner);
  }

  const Array* array_;
  Slice slice_;
  std::span<std::byte> destination_;
  size_t element_size_;
  ChunkCache* cache_;
};

std::optional<Blob> chunk_at(const StoreReader& store, const Array& array, const Shape& cell) {
  const std::string key = array.chunk_key(cell);
  try {
    return array.sparse ? store.find(key) : store.at(key);
  } catch (const Damage& damage) {
    // Without checksums, the shape may as well be what is wrong.
    throw Damage(std::format("{} (a chunk of the {} in {})", damage.what(), describe(array.shape),
                             array.where));
  }
}

}  // namespace

void queue_read(const StoreReader& store, const Array& array, const Slice& slice,
                std::span<std::byte> destination, sdk::TaskPool& pool, ChunkCache& cache) {
  const auto reader = std::make_shared<const SliceReader>(array, slice, destination, cache);
  // Keys are looked up here, in order, so that the store's index is read only once.
  const auto queue_chunk = [&](const Shape& cell, const Slice& box) {
    if (std::optional<Blob> blob = chunk_at(store, array, cell)) {
      pool.add(sdk::size_of(box, array.dtype), [reader, &array, box, chunk = *std::move(blob)] {
        reader->read_chunk(chunk, array.codecs, box);
      });
    } else {
      reader->fill_with_zeros(box);
    }
  };
  sdk::for_each_cell(slice, Shape(array.shape.size(), 0), array.chunk_shape, queue_chunk);
}

void read(const StoreReader& store, const Array& array, const Slice& slice,
          std::span<std::byte> destination) {
  ChunkCache cache(0);
  sdk::TaskPool pool(1);
  queue_read(store, array, slice, destination, pool, cache);
  pool.finish();
}

}  // namespace trainer::orbax::zarr
