#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <trainer/sdk/io/file.h>

namespace trainer::mdl::foreign {

struct ZipEntry {
  /// Of its bytes, which lie within the file.
  uint64_t offset = 0;
  uint64_t size = 0;
  bool is_compressed = false;
};

/// By name. Where the bytes lie is all that is wanted, and what ZIP libraries keep to themselves.
std::map<std::string, ZipEntry> read_zip_directory(const sdk::File& file);

}  // namespace trainer::mdl::foreign
