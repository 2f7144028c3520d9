// The lowest layer: a map from keys to bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <trainer/sdk/io/file.h>

namespace trainer::orbax {

/// Bytes in a file or in memory, fetched only when they are read. Cheap to copy.
class Blob {
 public:
  Blob(std::string bytes, std::string where);
  /// A whole file. `relative` comes from a checkpoint, so one that leads out of `folder` is Damage.
  static Blob of_file(const std::filesystem::path& folder, std::string_view relative);
  /// For a path that is known to stay inside its checkpoint.
  static Blob of_trusted_file(const std::filesystem::path& path);

  uint64_t size() const { return size_; }
  /// For messages: the file, and the key if there is one.
  const std::string& where() const { return where_; }

  /// The CRC-32C of the whole blob, if it is stored separately. `read_all` checks it; `read` does
  /// not.
  std::optional<uint32_t> crc;

  Blob part(uint64_t offset, uint64_t length) const;
  Blob under_key(std::string_view key) const;

  void read(uint64_t offset, std::span<std::byte> destination) const;
  std::string read_all(size_t size_limit) const;

 private:
  Blob() = default;
  void check_range(uint64_t offset, uint64_t length) const;

  std::shared_ptr<const sdk::File> file_;
  std::shared_ptr<const std::string> memory_;
  uint64_t offset_ = 0;
  uint64_t size_ = 0;
  std::string where_;
};

class StoreReader {
 public:
  StoreReader() = default;
  StoreReader(const StoreReader&) = delete;
  StoreReader& operator=(const StoreReader&) = delete;
  virtual ~StoreReader() = default;

  virtual std::optional<Blob> find(const std::string& key) const = 0;
  /// A missing key is Damage.
  virtual Blob at(const std::string& key) const = 0;
};

/// One worker's part in writing a store. No two workers may write the same key.
class StoreWriter {
 public:
  StoreWriter() = default;
  StoreWriter(const StoreWriter&) = delete;
  StoreWriter& operator=(const StoreWriter&) = delete;
  virtual ~StoreWriter() = default;

  /// A small value, which OCDBT guards against damage.
  virtual void put(std::string key, std::string value) = 0;
  /// Begins a value of any size, made of what is appended until the next one begins.
  virtual void begin_value(std::string key) = 0;
  virtual void append(std::span<const std::byte> bytes) = 0;
  /// All workers call it. When it returns to rank 0, the store is whole and its files are synced.
  virtual void finish() = 0;
};

}  // namespace trainer::orbax
