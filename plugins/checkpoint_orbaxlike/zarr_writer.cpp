#include "zarr_writer.h"

#include <algorithm>
#include <format>
#include <functional>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/io/checksum.h>

#include "bytes.h"
#include "handover.h"

namespace trainer::orbax::zarr {
namespace {

/// Smaller chunks go into the store's index, so that the scalars outlive damage to the data.
constexpr size_t small_chunk = 64;

std::span<std::byte> writable(std::string& bytes) {
  return std::as_writable_bytes(std::span(bytes));
}

/// Visits the chunks that the shard touches: either those that it writes, or those that it does
/// not.
void for_each_chunk(const Shard& shard, bool written_here,
                    const std::function<void(const std::string&, const Slice&)>& visit) {
  const Array& array = shard.array;
  sdk::for_each_cell(
      shard.slice, Shape(array.shape.size(), 0), array.chunk_shape,
      [&](const Shape& cell, const Slice& box) {
        if (sdk::contains(shard.slice, middle_of(box, array.shape)) == written_here) {
          visit(array.chunk_key(cell), box);
        }
      });
}

void hand_over(const Shard& shard, HandoverWriter& handover) {
  for_each_chunk(shard, false, [&](const std::string& key, const Slice& box) {
    const Slice part = sdk::overlap(box, shard.slice);
    std::string elements(sdk::size_of(part, shard.array.dtype), '\0');
    sdk::copy_overlap(shard.slice, shard.elements, part, writable(elements), shard.array.dtype);
    handover.add(key, part, std::move(elements));
  });
}

void write_own_chunks(StoreWriter& store, const Shard& shard, const HandoverReader& handover) {
  const DType dtype = shard.array.dtype;
  std::string buffer;
  for_each_chunk(shard, true, [&](const std::string& key, const Slice& box) {
    const Slice filled = sdk::overlap(box, Slice::whole(shard.array.shape));
    if (sdk::overlap(box, shard.slice) == filled && sdk::is_one_run(filled, shard.slice) &&
        sdk::is_one_run(filled, box)) {
      const size_t offset = sdk::offset_in(shard.slice, box.start) * size_of(dtype);
      write_chunk(store, shard.array, key,
                  shard.elements.subspan(offset, sdk::size_of(filled, dtype)));
      return;
    }
    buffer.assign(sdk::size_of(box, dtype), '\0');
    size_t copied = sdk::copy_overlap(shard.slice, shard.elements, box, writable(buffer), dtype);
    handover.for_each_part(key, [&](const Slice& part, std::string_view elements) {
      copied += sdk::copy_overlap(part, sdk::bytes_of(elements), box, writable(buffer), dtype);
    });
    if (std::cmp_not_equal(copied, element_count(filled.extent))) {
      throw Error(std::format(
          "the workers supplied {} of the {} elements of {}; give each run a folder of its own",
          copied, element_count(filled.extent), key));
    }
    write_chunk(store, shard.array, key, sdk::bytes_of(buffer));
  });
}

}  // namespace

void write_chunk(StoreWriter& store, const Array& array, std::string key,
                 std::span<const std::byte> elements) {
  const size_t chunk_size = sdk::size_of(Slice::whole(array.chunk_shape), array.dtype);
  const bool has_crc = array.codecs.has(ByteCodec::crc32c);
  std::string ending(chunk_size - elements.size(), '\0');
  std::string encoded;
  if (const bool compressed = array.codecs.has(ByteCodec::zstd);
      compressed || chunk_size <= small_chunk) {
    encoded.assign(reinterpret_cast<const char*>(elements.data()), elements.size());
    encoded += std::exchange(ending, "");
    encoded = compressed ? compress_zstd(sdk::bytes_of(encoded)) : encoded;
    elements = sdk::bytes_of(encoded);
  }
  if (chunk_size <= small_chunk) {
    store.put(std::move(key), has_crc ? with_crc(encoded) : encoded);
    return;
  }
  store.begin_value(std::move(key));
  uint32_t crc = 0;
  for (size_t done = 0; done < elements.size(); done += piece_size) {
    const auto piece = elements.subspan(done, std::min(piece_size, elements.size() - done));
    crc = has_crc ? sdk::crc32c(piece, crc) : 0;
    store.append(piece);
  }
  if (has_crc) {
    put_fixed(ending, sdk::crc32c(ending, crc));
  }
  store.append(sdk::bytes_of(ending));
}

void write_shards(StoreWriter& store, std::span<const Shard> shards, const ChunkPlan& plan,
                  sdk::Team& team) {
  if (plan.has_handovers()) {
    HandoverWriter given(team);
    for (const Shard& shard : shards) {
      hand_over(shard, given);
    }
    given.finish();
    team.meet();
  }
  const HandoverReader received(team, plan.donors_of(team.rank()));
  for (const Shard& shard : shards) {
    write_own_chunks(store, shard, received);
  }
}

}  // namespace trainer::orbax::zarr
