// Little-endian numbers in strings of bytes, which a reader cannot trust.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace trainer::sdk {

static_assert(std::endian::native == std::endian::little,
              "numbers are stored as they lie in memory");

constexpr size_t crc_size = sizeof(uint32_t);

/// Throws Damage. `where` names the file, and the place in it if there is one.
[[noreturn]] void damaged(std::string_view where, std::string_view what);

template <std::unsigned_integral T>
void put_fixed(std::string& bytes, T value) {
  bytes.append(std::bit_cast<std::array<char, sizeof(T)>>(value).data(), sizeof(T));
}

/// Unsigned LEB128.
void put_varint(std::string& bytes, uint64_t value);
/// The length, and then the contents.
void put_text(std::string& bytes, std::string_view text);
void put_numbers(std::string& bytes, std::span<const int64_t> numbers);

/// Ends `bytes` with their CRC-32C.
std::string with_crc(std::string bytes);
/// Checks the CRC-32C that ends `bytes`, and returns what it covers.
std::string_view without_crc(std::string_view bytes, std::string_view where);

/// Takes from the front of some bytes what the functions above put. Passing their end is Damage.
class ByteReader {
 public:
  ByteReader(std::string_view bytes, std::string_view where) : rest_(bytes), where_(where) {}

  std::string_view rest() const { return rest_; }
  std::string_view where() const { return where_; }

  std::string_view take(uint64_t count);
  uint64_t varint();
  /// Of at most 8 bytes.
  uint64_t big_endian(size_t size);
  std::string_view text() { return take(varint()); }
  std::vector<int64_t> numbers();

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

}  // namespace trainer::sdk
