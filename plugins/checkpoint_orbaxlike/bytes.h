// What every layer needs to read bytes that it cannot trust.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace trainer::orbax {

static_assert(std::endian::native == std::endian::little,
              "arrays are stored as they lie in memory");

constexpr size_t crc_size = sizeof(uint32_t);

/// Throws Damage. `where` names the file, and the place in it if there is one.
[[noreturn]] void damaged(std::string_view where, std::string_view what);
/// Throws a Refusal, for what may be sound but is beyond this reader.
[[noreturn]] void unsupported(std::string_view where, std::string_view what);

/// Checks the CRC-32C that ends `bytes`, and returns what it covers.
std::string_view without_crc(std::string_view bytes, std::string_view where);

/// The frames need not record their size. Memory is taken only as data comes out.
std::string decompress_zstd(std::string_view frames, size_t size_limit, std::string_view where);

template <std::unsigned_integral T>
void put_fixed(std::string& bytes, T value) {
  bytes.append(std::bit_cast<std::array<char, sizeof(T)>>(value).data(), sizeof(T));
}

void put_varint(std::string& bytes, uint64_t value);

/// Takes little-endian numbers from the front of some bytes. Passing their end is Damage.
class ByteReader {
 public:
  ByteReader(std::string_view bytes, std::string_view where) : rest_(bytes), where_(where) {}

  std::string_view rest() const { return rest_; }
  std::string_view where() const { return where_; }

  std::string_view take(uint64_t count);
  /// Unsigned LEB128.
  uint64_t varint();

  template <std::unsigned_integral T>
  T fixed() {
    std::array<char, sizeof(T)> bytes{};
    take(sizeof(T)).copy(bytes.data(), sizeof(T));
    return std::bit_cast<T>(bytes);
  }

 private:
  std::string_view rest_;
  std::string_view where_;
};

}  // namespace trainer::orbax
