#include "seal.h"

#include <algorithm>
#include <bit>
#include <format>
#include <map>

#include <trainer/sdk/checkpoint/box.h>
#include <trainer/sdk/io/checksum.h>

namespace trainer::mdl {
namespace {

constexpr std::string_view mark = "trainer\n";
constexpr size_t footer_size = sizeof(uint64_t) + mark.size();
constexpr uint64_t largest_seal = uint64_t{256} << 20U;

}  // namespace

std::string Seal::to_bytes() const {
  std::string bytes;
  sdk::put_varint(bytes, version);
  sdk::put_fixed(bytes, std::bit_cast<uint64_t>(written_at));
  sdk::put_fixed(bytes, metadata_crc);
  put_contents(bytes, contents);
  bytes = sdk::with_crc(std::move(bytes));
  sdk::put_fixed<uint64_t>(bytes, bytes.size());
  return bytes += mark;
}

bool Seal::ends(const sdk::File& file) {
  const uint64_t size = file.size();
  return size >= footer_size && file.read_at(size - mark.size(), mark.size()) == mark;
}

std::optional<Seal> Seal::read(const sdk::File& file) {
  if (!ends(file)) {
    return std::nullopt;
  }
  const std::string where = file.path();
  const uint64_t footer = file.size() - footer_size;
  const auto size = sdk::ByteReader(file.read_at(footer, footer_size), where).fixed<uint64_t>();
  if (size > std::min(footer, largest_seal)) {
    sdk::damaged(where, std::format("its seal claims {} bytes", size));
  }
  const std::string stored = file.read_at(footer - size, size);
  sdk::ByteReader bytes(sdk::without_crc(stored, where), where);
  if (const uint64_t found = bytes.varint(); found > version) {
    throw Refusal(
        std::format("{} has a seal of version {}, and this trainer reads up to {}; upgrade it",
                    where, found, version));
  }
  Seal seal{.written_at = std::bit_cast<double>(bytes.fixed<uint64_t>()),
            .metadata_crc = bytes.fixed<uint32_t>(),
            .contents = take_contents(bytes),
            .offset = footer - size};
  for (const Storage& storage : seal.contents.storages) {
    if (storage.kind != Storage::Kind::dense || !storage.file.empty()) {
      sdk::damaged(where, "its seal places an array outside it");
    }
  }
  return seal;
}

void Seal::check_metadata(const sdk::File& file) const {
  constexpr uint64_t most_at_once = 1U << 20U;
  std::multimap<uint64_t, uint64_t> sizes{{offset, 0}};
  for (size_t index = 0; index < contents.arrays.size(); ++index) {
    sizes.emplace(contents.storages[index].offset, sdk::size_of(contents.arrays[index]));
  }
  uint32_t crc = 0;
  uint64_t position = 0;
  for (const auto& [start, size] : sizes) {
    for (; position < start; position += std::min(start - position, most_at_once)) {
      crc = sdk::crc32c(file.read_at(position, std::min(start - position, most_at_once)), crc);
    }
    position = std::max(position, start + size);
  }
  if (crc != metadata_crc) {
    sdk::damaged(file.path().string(), "its HDF5 metadata does not match its checksum");
  }
}

}  // namespace trainer::mdl
