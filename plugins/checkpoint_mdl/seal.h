// The end of a file that we wrote, past the last byte that HDF5 knows of:
//
//   version, time, CRC-32C of the bytes outside arrays, contents | CRC-32C of those | their size |
//   mark
//
// It repeats what the HDF5 metadata says, so that no unchecked byte is ever parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <trainer/sdk/io/file.h>

#include "contents.h"

namespace trainer::mdl {

/// The root attribute that distinguishes a file which has lost its seal from one that never had
/// one.
constexpr const char* sealed_attribute = "__trainer__";

struct Seal {
  static constexpr uint64_t version = 1;

  /// Unix seconds.
  double written_at = 0;
  uint32_t metadata_crc = 0;
  Contents contents;
  /// The seal's own offset in the file, which is not stored.
  uint64_t offset = 0;

  std::string to_bytes() const;
  static bool ends(const sdk::File& file);
  /// Returns nothing if the file has no seal.
  static std::optional<Seal> read(const sdk::File& file);
  /// Throws Damage if any byte outside the arrays has changed. The contents must have been checked.
  void check_metadata(const sdk::File& file) const;
};

}  // namespace trainer::mdl
