// The bytes of a mapped file, or the same in memory, with checksums that are verified on reading.
#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <trainer/sdk/io/file.h>

namespace trainer::data {

/// Appends the CRC-32C of each block of `bytes`.
std::string with_block_checksums(std::string bytes);

/// Bytes are only ever copied out, so that a fault in the file becomes a Damage and not a crash.
/// Any number of threads may read.
class Blob {
 public:
  explicit Blob(const std::filesystem::path& file) : Blob(sdk::File::open(file), file.string()) {}
  Blob(const sdk::File& file, std::string name);
  Blob(std::string bytes, std::string name);

  /// For messages.
  const std::string& name() const { return name_; }
  uint64_t size() const { return size_; }

  /// For bytes from `with_block_checksums`. From now on `size` leaves the checksums out, and each
  /// read verifies the blocks that it touches.
  void verify_reads();
  /// Called when damage is found. It returns the remedy for the message.
  void on_damage(std::function<std::string()> mend) { mend_ = std::move(mend); }
  [[noreturn]] void damaged(std::string_view what) const;

  void read(uint64_t offset, std::span<std::byte> destination) const;
  std::string read(uint64_t offset, uint64_t count) const;

  /// Element `index` of the array that begins at `offset`.
  template <class T>
  T element(uint64_t offset, int64_t index) const {
    T value{};
    read(offset + (index * sizeof(T)), std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

 private:
  void check_range(uint64_t offset, uint64_t count) const;
  /// The first block that fails its checksum among those that hold these bytes, or else `size_`.
  uint64_t find_bad_block(uint64_t offset, uint64_t count) const;

  std::string name_;
  uint64_t size_ = 0;
  std::shared_ptr<const char> bytes_;
  bool has_checksums_ = false;
  /// A byte near the end, which is gone or 0 once the file has lost anything.
  uint64_t witness_offset_ = 0;
  char witness_ = 0;
  std::function<std::string()> mend_;
};

/// Element `index` of an array that begins at `bytes`, aligned or not. The caller checks the
/// bounds.
template <class T>
T element_at(std::string_view bytes, int64_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof(T)], sizeof(T));
  return value;
}

}  // namespace trainer::data
