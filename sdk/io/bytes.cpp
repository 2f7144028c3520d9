#include <trainer/sdk/io/bytes.h>

#include <format>

#include <trainer/api/error.h>
#include <trainer/sdk/io/checksum.h>

namespace trainer::sdk {

void damaged(std::string_view where, std::string_view what) {
  throw Damage(std::format("{} is damaged: {}", where, what));
}

void put_varint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80U; value >>= 7U) {
    bytes += static_cast<char>(value | 0x80U);
  }
  bytes += static_cast<char>(value);
}

void put_text(std::string& bytes, std::string_view text) {
  put_varint(bytes, text.size());
  bytes += text;
}

void put_numbers(std::string& bytes, std::span<const int64_t> numbers) {
  put_varint(bytes, numbers.size());
  for (const int64_t number : numbers) {
    put_varint(bytes, static_cast<uint64_t>(number));
  }
}

std::string with_crc(std::string bytes) {
  put_fixed(bytes, crc32c(bytes));
  return bytes;
}

std::string_view without_crc(std::string_view bytes, std::string_view where) {
  if (bytes.size() < crc_size) {
    damaged(where, "it is too short to hold its checksum");
  }
  const std::string_view covered = bytes.substr(0, bytes.size() - crc_size);
  if (ByteReader(bytes.substr(covered.size()), where).fixed<uint32_t>() != crc32c(covered)) {
    damaged(where, "its checksum does not match");
  }
  return covered;
}

std::string_view ByteReader::take(uint64_t count) {
  if (count > rest_.size()) {
    damaged(where_, "it is cut short");
  }
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

uint64_t ByteReader::big_endian(size_t size) {
  uint64_t value = 0;
  for (const char byte : take(size)) {
    value = (value << 8U) | static_cast<uint8_t>(byte);
  }
  return value;
}

uint64_t ByteReader::varint() {
  uint64_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    const uint64_t byte = fixed<uint8_t>();
    if (shift == 63 && byte > 1) {
      damaged(where_, "a number has more than 64 bits");
    }
    value |= (byte & 0x7fU) << shift;
    if (byte < 0x80U) {
      return value;
    }
  }
}

std::vector<int64_t> ByteReader::numbers() {
  const uint64_t count = varint();
  if (count > rest_.size()) {
    damaged(where_, "it is cut short");
  }
  std::vector<int64_t> list(count);
  for (int64_t& number : list) {
    number = static_cast<int64_t>(varint());
  }
  return list;
}

}  // namespace trainer::sdk
