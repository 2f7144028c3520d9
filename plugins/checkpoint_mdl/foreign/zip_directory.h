// Reads the central directory of a ZIP archive.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <trainer/sdk/io/file.h>

namespace trainer::mdl::foreign {

struct ZipEntry {
  /// Where the entry's bytes begin. They are known to lie within the file.
  uint64_t offset = 0;
  uint64_t size = 0;
  bool is_compressed = false;
};

/// Returns the entries by name. We need only their offsets, which ZIP libraries do not expose.
std::map<std::string, ZipEntry> read_zip_directory(const sdk::File& file);

}  // namespace trainer::mdl::foreign
