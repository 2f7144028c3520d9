// Checksums for the values that have none of their own: the chunks of Zarr 2, and without OCDBT the
// arrays' metadata. They are kept in a file that Orbax ignores.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <trainer/sdk/checkpoint/team.h>

#include "format_options.h"
#include "store.h"

namespace trainer::orbax {

constexpr std::string_view checksums_file = "_checksums.json";

/// Maps each key to the CRC-32C of its value.
using Checksums = std::map<std::string, uint32_t>;

Checksums parse_checksums(std::string_view text, std::string_view where);

/// Attaches its checksum to each blob that it returns.
class CheckedReader final : public StoreReader {
 public:
  CheckedReader(std::unique_ptr<StoreReader> store, Checksums checksums)
      : store_(std::move(store)), checksums_(std::move(checksums)) {}

  std::optional<Blob> find(const std::string& key) const override;
  Blob at(const std::string& key) const override;

 private:
  std::unique_ptr<StoreReader> store_;
  Checksums checksums_;
};

class CheckedWriter final : public StoreWriter {
 public:
  CheckedWriter(std::unique_ptr<StoreWriter> store, const Variant& variant)
      : store_(std::move(store)), variant_(variant) {}

  void put(std::string key, std::string value) override;
  void begin_value(std::string key) override;
  void append(std::span<const std::byte> bytes) override;
  void finish() override { store_->finish(); }

  /// A collective call, if the variant needs the file. Returns its text on rank 0, and nothing
  /// elsewhere.
  std::string gather_checksums(sdk::Team& team) const;

 private:
  std::unique_ptr<StoreWriter> store_;
  Variant variant_;
  Checksums checksums_;
  /// The checksum of the value that is being appended to; null if it needs none.
  uint32_t* open_crc_ = nullptr;
};

}  // namespace trainer::orbax
