#include "writer.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <stdexcept>
#include <utility>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/io/checksum.h>

#include "seal.h"
#include "skeleton.h"

namespace trainer::mdl {
namespace {

/// A piece of this size is still in the processor's cache when it is copied after its checksum.
constexpr size_t checked_bytes = size_t{256} << 10U;

Storage append_array(const StoredArray& array, const Supply& supply, sdk::StreamedFile& file) {
  const size_t most_elements = checked_bytes / size_of(array.dtype);
  Storage storage{
      .offset = file.size(),
      .cell = sdk::slab_shape(Shape(array.shape.size(), 1), array.shape, most_elements)};
  std::deque<size_t> awaited;
  sdk::for_each_slab(Slice::whole(array.shape), most_elements, [&](const Slice& cell) {
    awaited.push_back(sdk::size_of(cell, array.dtype));
  });
  uint32_t crc = 0;
  supply(array, [&](std::span<const std::byte> elements) {
    while (!elements.empty()) {
      const auto piece = elements.first(std::min(elements.size(), awaited.at(0)));
      elements = elements.subspan(piece.size());
      crc = sdk::crc32c(piece, crc);
      file.append(piece);
      awaited.front() -= piece.size();
      if (awaited.front() == 0) {
        storage.checksums.push_back(std::exchange(crc, 0));
        awaited.pop_front();
      }
    }
  });
  if (!awaited.empty()) {
    throw std::logic_error("too few elements were supplied for " + describe(array.path));
  }
  return storage;
}

void write_stretches(const std::vector<Stretch>& stretches, Contents contents, const Supply& supply,
                     const std::filesystem::path& path, sdk::Caching caching) {
  sdk::StreamedFile file(path, caching);
  Seal seal{.contents = std::move(contents)};
  seal.contents.storages.assign(seal.contents.arrays.size(), {});
  for (const auto& [metadata, index] : stretches) {
    seal.metadata_crc = sdk::crc32c(metadata, seal.metadata_crc);
    file.append(sdk::bytes_of(metadata));
    if (index) {
      seal.contents.storages[*index] = append_array(seal.contents.arrays[*index], supply, file);
    }
  }
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  seal.written_at = std::chrono::duration<double>(now).count();
  file.append(sdk::bytes_of(seal.to_bytes()));
  file.sync();
}

}  // namespace

void write_mdl(Contents contents, const Supply& supply, const std::filesystem::path& path,
               sdk::Caching caching) {
  contents.facts.format = "Cerebras 0.5";
  const std::vector<Stretch> stretches = skeleton_of(contents, path);
  write_stretches(stretches, std::move(contents), supply, path, caching);
}

void write_bare(Contents contents, const Supply& supply, const std::filesystem::path& path) {
  std::vector<Stretch> stretches;
  for (size_t index = 0; index < contents.arrays.size(); ++index) {
    if (element_count(contents.arrays[index].shape) > 0) {
      stretches.push_back({.array = index});
    }
  }
  write_stretches(stretches, std::move(contents), supply, path, sdk::Caching::keep);
}

}  // namespace trainer::mdl
