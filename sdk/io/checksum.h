// Checksums and hashes, for detecting damaged or changed data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace trainer::sdk {

/// CRC-32C. To continue from earlier bytes, pass their checksum as `so_far`.
uint32_t crc32c(std::span<const std::byte> bytes, uint32_t so_far = 0);
uint32_t crc32c(std::string_view bytes, uint32_t so_far = 0);

/// The 128-bit XXH3 of a stream of bytes. It detects accidents, not forgery.
class Hasher {
 public:
  Hasher();
  Hasher(const Hasher&) = delete;
  Hasher& operator=(const Hasher&) = delete;
  ~Hasher();

  Hasher& update(std::span<const std::byte> bytes);
  Hasher& update(std::string_view text);

  /// 32 digits, as `xxhsum -H2` prints them. More bytes may follow.
  std::string hex_digest() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace trainer::sdk
