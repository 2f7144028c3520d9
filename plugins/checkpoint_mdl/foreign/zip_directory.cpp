#include "foreign/zip_directory.h"

#include <algorithm>
#include <array>

#include <trainer/sdk/io/bytes.h>

namespace trainer::mdl::foreign {
namespace {

using sdk::ByteReader;

/// A field with this value is in the ZIP64 records.
constexpr uint32_t too_large = 0xffff'ffff;
constexpr uint64_t largest_directory = uint64_t{256} << 20U;

void expect(ByteReader& bytes, std::string_view signature) {
  if (bytes.take(signature.size()) != signature) {
    sdk::damaged(bytes.where(), "a record of its ZIP directory is not where it should be");
  }
}

std::string read_directory(const sdk::File& file, const std::string& where) {
  constexpr size_t end_size = 22;
  constexpr size_t locator_size = 20;
  constexpr size_t longest_comment = 0xffff;
  const uint64_t tail_size = std::min(file.size(), locator_size + end_size + longest_comment);
  const std::string tail = file.read_at(file.size() - tail_size, tail_size);
  const size_t end = tail.rfind("PK\x05\x06");
  if (end == std::string::npos) {
    sdk::damaged(where, "it is a ZIP archive that is cut short");
  }
  ByteReader record(std::string_view(tail).substr(end), where);
  record.take(12);
  uint64_t size = record.fixed<uint32_t>();
  uint64_t offset = record.fixed<uint32_t>();
  if (end >= locator_size && tail.substr(end - locator_size, 4) == "PK\x06\x07") {
    ByteReader locator(std::string_view(tail).substr(end - locator_size + 8), where);
    const std::string wide = file.read_at(std::min(locator.fixed<uint64_t>(), file.size()), 56);
    record = ByteReader(wide, where);
    expect(record, "PK\x06\x06");
    record.take(36);
    size = record.fixed<uint64_t>();
    offset = record.fixed<uint64_t>();
  }
  if (size > std::min(file.size(), largest_directory) || offset > file.size()) {
    sdk::damaged(where, "its ZIP directory lies past the end of the file");
  }
  return file.read_at(offset, size);
}

void widen(ByteReader extras, const std::array<uint64_t*, 3>& fields) {
  while (!extras.rest().empty()) {
    const bool is_zip64 = extras.fixed<uint16_t>() == 1;
    ByteReader extra(extras.take(extras.fixed<uint16_t>()), extras.where());
    for (uint64_t* field : fields) {
      if (is_zip64 && *field == too_large) {
        *field = extra.fixed<uint64_t>();
      }
    }
  }
}

uint64_t end_of_header(const sdk::File& file, uint64_t offset, const std::string& where) {
  constexpr size_t fixed_size = 30;
  const std::string bytes = file.read_at(std::min(offset, file.size()), fixed_size);
  ByteReader header(bytes, where);
  expect(header, "PK\x03\x04");
  header.take(22);
  const uint64_t name_size = header.fixed<uint16_t>();
  return offset + fixed_size + name_size + header.fixed<uint16_t>();
}

}  // namespace

std::map<std::string, ZipEntry> read_zip_directory(const sdk::File& file) {
  const std::string where = file.path();
  const std::string directory = read_directory(file, where);
  std::map<std::string, ZipEntry> entries;
  for (ByteReader record(directory, where); !record.rest().empty();) {
    expect(record, "PK\x01\x02");
    record.take(6);
    ZipEntry entry{.is_compressed = record.fixed<uint16_t>() != 0};
    record.take(8);
    entry.size = record.fixed<uint32_t>();
    uint64_t plain_size = record.fixed<uint32_t>();
    const size_t name_size = record.fixed<uint16_t>();
    const size_t extras_size = record.fixed<uint16_t>();
    const size_t comment_size = record.fixed<uint16_t>();
    record.take(8);
    uint64_t header = record.fixed<uint32_t>();
    const std::string name(record.take(name_size));
    widen({record.take(extras_size), where}, {&plain_size, &entry.size, &header});
    record.take(comment_size);
    entry.offset = end_of_header(file, header, where);
    if (entry.offset > file.size() || entry.size > file.size() - entry.offset) {
      sdk::damaged(where, name + " lies past the end of the file");
    }
    entries[name] = entry;
  }
  return entries;
}

}  // namespace trainer::mdl::foreign
