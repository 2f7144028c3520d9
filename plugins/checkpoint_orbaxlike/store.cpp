#include "store.h"

#include <algorithm>
#include <format>
#include <utility>

#include <trainer/sdk/checkpoint/reading.h>
#include <trainer/sdk/io/checksum.h>

#include "bytes.h"

namespace trainer::orbax {
namespace {

namespace fs = std::filesystem;

bool stays_inside(const fs::path& folder, const fs::path& relative) {
  if (relative.is_absolute() || relative.native().find('\0') != std::string::npos ||
      std::ranges::find(relative, "..") != relative.end()) {
    return false;
  }
  // A path that does not resolve cannot be opened either, and that failure says more.
  std::error_code unresolved;
  const fs::path target = fs::canonical(folder / relative, unresolved);
  const fs::path root = unresolved ? fs::path() : fs::canonical(folder, unresolved);
  return std::ranges::mismatch(root, target).in1 == root.end();
}

}  // namespace

Blob::Blob(std::string bytes, std::string where)
    : memory_(std::make_shared<std::string>(std::move(bytes))),
      size_(memory_->size()),
      where_(std::move(where)) {}

Blob Blob::of_file(const fs::path& folder, std::string_view relative) {
  if (!stays_inside(folder, relative)) {
    damaged(folder.string(),
            std::format("{} leads out of the folder; if it is a link that you trust, copy the "
                        "checkpoint with cp -rL",
                        relative));
  }
  return of_trusted_file(folder / relative);
}

Blob Blob::of_trusted_file(const fs::path& path) {
  Blob blob;
  blob.where_ = path.string();
  try {
    blob.file_ = std::make_shared<sdk::File>(sdk::File::open(blob.where_));
    blob.size_ = blob.file_->size();
  } catch (const sdk::FileError& error) {
    sdk::throw_read_failure(error);
  }
  return blob;
}

void Blob::check_range(uint64_t offset, uint64_t length) const {
  if (offset > size_ || length > size_ - offset) {
    damaged(where_,
            std::format("it has {} bytes, too few for the {} at offset {}", size_, length, offset));
  }
}

Blob Blob::part(uint64_t offset, uint64_t length) const {
  check_range(offset, length);
  Blob part = *this;
  part.offset_ += offset;
  part.size_ = length;
  part.crc.reset();
  return part;
}

Blob Blob::under_key(std::string_view key) const {
  Blob named = *this;
  named.where_ += std::format(" ({})", key);
  return named;
}

void Blob::read(uint64_t offset, std::span<std::byte> destination) const {
  check_range(offset, destination.size());
  if (memory_) {
    std::ranges::copy(sdk::bytes_of(*memory_).subspan(offset_ + offset, destination.size()),
                      destination.begin());
    return;
  }
  try {
    file_->read_at(offset_ + offset, destination);
  } catch (const sdk::FileError& error) {
    sdk::throw_read_failure(error);
  }
}

std::string Blob::read_all(size_t size_limit) const {
  if (size_ > size_limit) {
    damaged(where_, std::format("it has {} bytes, above the limit of {}", size_, size_limit));
  }
  std::string bytes(size_, '\0');
  read(0, std::as_writable_bytes(std::span(bytes)));
  if (crc && *crc != sdk::crc32c(bytes)) {
    damaged(where_, "its checksum does not match");
  }
  return bytes;
}

}  // namespace trainer::orbax
