#include "blob.h"

#include <unistd.h>

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/checksum.h>

#include "mapping.h"

namespace trainer::data {
namespace {

/// Small, since a search of an index reads a few bytes in each of many places.
constexpr uint64_t checked_block_size = 1024;

}  // namespace

std::string with_block_checksums(std::string bytes) {
  std::string checksums;
  for (size_t offset = 0; offset < bytes.size(); offset += checked_block_size) {
    sdk::put_fixed(checksums,
                   sdk::crc32c(std::string_view(bytes).substr(offset, checked_block_size)));
  }
  bytes += checksums;
  return bytes;
}

Blob::Blob(const sdk::File& file, std::string name) : name_(std::move(name)), size_(file.size()) {
  if (size_ == 0) {
    return;
  }
  bytes_ = map_guarded(file, size_);
  // A file that is cut within its last page gives no fault there, but zeros.
  const uint64_t last_page = (size_ - 1) / ::getpagesize() * ::getpagesize();
  const std::string end = file.read_at(last_page, size_ - last_page);
  const size_t place = std::min(end.find_last_not_of('\0'), end.size() - 1);
  witness_offset_ = last_page + place;
  witness_ = end[place];
}

Blob::Blob(std::string bytes, std::string name) : name_(std::move(name)), size_(bytes.size()) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  bytes_ = {owner, owner->data()};
  witness_ = *owner->data();
}

void Blob::verify_reads() {
  if (std::exchange(has_checksums_, true)) {
    return;
  }
  constexpr uint64_t with_checksum = checked_block_size + sdk::crc_size;
  if (size_ % with_checksum > 0 && size_ % with_checksum <= sdk::crc_size) {
    damaged("it has lost its end");
  }
  size_ -= (size_ + with_checksum - 1) / with_checksum * sdk::crc_size;
}

void Blob::damaged(std::string_view what) const {
  throw Damage(std::format("{} is damaged: {}; {}", name_, what,
                           mend_ ? mend_() : "restore it from a copy, or make it again"));
}

void Blob::check_range(uint64_t offset, uint64_t count) const {
  if (offset > size_ || count > size_ - offset) {
    damaged("it ends too soon");
  }
}

uint64_t Blob::find_bad_block(uint64_t offset, uint64_t count) const {
  const std::string_view all(bytes_.get(), size_);
  for (uint64_t block = offset / checked_block_size; block * checked_block_size < offset + count;
       ++block) {
    uint32_t stored = 0;
    std::memcpy(&stored, bytes_.get() + size_ + (block * sdk::crc_size), sdk::crc_size);
    if (sdk::crc32c(all.substr(block * checked_block_size, checked_block_size)) != stored) {
      return block * checked_block_size;
    }
  }
  return size_;
}

void Blob::read(uint64_t offset, std::span<std::byte> destination) const {
  check_range(offset, destination.size());
  if (destination.empty()) {
    return;
  }
  uint64_t bad_block = size_;
  bool has_its_end = false;
  const bool is_readable = try_mapped_access([&] {
    std::memcpy(destination.data(), bytes_.get() + offset, destination.size());
    bad_block = has_checksums_ ? find_bad_block(offset, destination.size()) : size_;
    has_its_end = bytes_.get()[witness_offset_] == witness_;
  });
  if (!is_readable || !has_its_end) {
    damaged("it was truncated or rewritten while in use, or its disk has failed");
  }
  if (bad_block < size_) {
    damaged(std::format("the block at byte {} fails its checksum", bad_block));
  }
}

std::string Blob::read(uint64_t offset, uint64_t count) const {
  check_range(offset, count);
  std::string bytes(count, '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace trainer::data
