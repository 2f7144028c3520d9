#include "observe/npz_file.h"

#include <format>
#include <utility>

#include <zlib.h>

#include <trainer/sdk/io/bytes.h>

#include "observe/text.h"

namespace trainer {
namespace {

std::string npy_header(DType dtype, const Shape& shape) {
  constexpr size_t alignment = 64;
  std::string extents;
  for (const int64_t extent : shape) {
    extents += std::format("{},", extent);
  }
  std::string header("\x93NUMPY\x01\x00", 8);
  std::string text = std::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({})}}",
                                 dtype == DType::int64 ? "<i8" : "<f4", extents);
  text.append(alignment - 1 - ((header.size() + sizeof(uint16_t) + text.size()) % alignment),
              ' ') += '\n';
  sdk::put_fixed(header, static_cast<uint16_t>(text.size()));
  return header + text;
}

template <class Number>
void put_all(std::string& bytes, std::initializer_list<uint64_t> numbers) {
  for (const uint64_t number : numbers) {
    sdk::put_fixed(bytes, static_cast<Number>(number));
  }
}

uint64_t crc32_of(std::span<const std::byte> bytes, uint64_t so_far = 0) {
  return bytes.empty()
             ? so_far
             : crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace

NpzFile::NpzFile(std::filesystem::path path)
    : path_(std::move(path)), file_(sdk::File::create(path_.string() + ".unfinished")) {}

NpzFile::~NpzFile() {
  sdk::remove_if_possible(file_.path());
}

void NpzFile::add(const std::string& name, DType dtype, const Shape& shape,
                  std::span<const std::byte> elements) {
  constexpr uint64_t zip_version = 20;
  constexpr uint64_t utf8_names = 0x800;
  constexpr uint64_t first_of_1980 = 0x21;
  constexpr uint64_t room_for_records = 1 << 18;
  const std::string file_name = printable(name) + ".npy";
  const std::string header = npy_header(dtype, shape);
  const uint64_t size = header.size() + elements.size();
  const uint64_t offset = file_.size();
  if (offset + size + directory_.size() + room_for_records > most_bytes ||
      ++arrays_ > most_arrays) {
    throw Error(
        std::format("{} would pass 4 GB or {} arrays with {}", path_.string(), most_arrays, name));
  }
  // What the entry's own header and the archive's directory both say.
  std::string facts;
  put_all<uint16_t>(facts, {zip_version, utf8_names, 0, 0, first_of_1980});
  put_all<uint32_t>(facts, {crc32_of(elements, crc32_of(sdk::bytes_of(header))), size, size});
  put_all<uint16_t>(facts, {file_name.size(), 0});
  file_.append("PK\x03\x04" + facts + file_name + header);
  file_.append(elements);

  put_all<uint16_t>(directory_ += "PK\x01\x02", {zip_version});
  put_all<uint16_t>(directory_ += facts, {0, 0, 0});
  put_all<uint32_t>(directory_, {0, offset});
  directory_ += file_name;
}

void NpzFile::finish() {
  std::string end = "PK\x05\x06";
  put_all<uint16_t>(end, {0, 0, arrays_, arrays_});
  put_all<uint32_t>(end, {directory_.size(), file_.size()});
  put_all<uint16_t>(end, {0});
  file_.append(directory_ + end);
  file_.close();
  sdk::rename_durably(file_.path(), path_);
}

}  // namespace trainer
