#include "observe/npz_file.h"

#include <array>
#include <format>
#include <memory>
#include <vector>

#include <zip.h>

#include <trainer/api/error.h>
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

zip_buffer_fragment_t fragment_of(std::span<const std::byte> bytes) {
  // libzip only reads it.
  return {reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(bytes.data())), bytes.size()};
}

}  // namespace

void write_npz(const std::filesystem::path& path, std::span<const NpzArray> arrays) {
  // libzip reads the headers and the elements only when the archive is closed.
  std::vector<std::string> headers;
  headers.reserve(arrays.size());
  int code = 0;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code), zip_discard);
  const auto check = [&](bool has_worked) {
    if (!has_worked) {
      throw Error(std::format(
          "cannot write {}: {}", path.string(),
          archive ? zip_strerror(archive.get()) : "libzip's error " + std::to_string(code)));
    }
  };
  check(archive != nullptr);
  for (const NpzArray& array : arrays) {
    const std::string& header = headers.emplace_back(npy_header(array.dtype, array.shape));
    const std::array fragments{fragment_of(std::as_bytes(std::span(header))),
                               fragment_of(array.elements)};
    zip_source_t* source =
        zip_source_buffer_fragment(archive.get(), fragments.data(), fragments.size(), 0);
    const zip_int64_t index = zip_file_add(archive.get(), (printable(array.name) + ".npy").c_str(),
                                           source, ZIP_FL_ENC_UTF_8);
    if (index < 0) {
      zip_source_free(source);
    }
    check(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  check(zip_close(archive.get()) == 0);
  [[maybe_unused]] const zip_t* freed_by_closing = archive.release();
}

}  // namespace trainer
