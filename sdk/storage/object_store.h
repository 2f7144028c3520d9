// One bucket of a cloud's object storage. Each cloud's SDK is in a module of its own.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/export.h>

namespace trainer::sdk {

struct ObjectInfo {
  std::string key;
  uint64_t size = 0;
  /// Unix seconds.
  int64_t modified = 0;
  /// It changes when the object is written again with other bytes.
  std::string version;
};

/// Any number of threads may call at once. A request that fails is repeated for a while, and then
/// throws a FileError. A folder is the part of some keys before a slash, or empty for the bucket.
class ObjectStore {
 public:
  ObjectStore() = default;
  ObjectStore(const ObjectStore&) = delete;
  ObjectStore& operator=(const ObjectStore&) = delete;
  virtual ~ObjectStore() = default;

  virtual std::optional<ObjectInfo> find(const std::string& key) const = 0;
  /// All objects below a folder.
  virtual std::vector<ObjectInfo> list(const std::string& folder) const = 0;
  /// The names of the objects and the folders that are directly in it.
  virtual std::vector<std::string> names_in(const std::string& folder) const = 0;
  /// Fills all of `destination`. Returns false if that version of the object is gone.
  virtual bool read(const ObjectInfo& object, uint64_t offset,
                    std::span<char> destination) const = 0;
  /// The object appears whole or not at all, whatever its size.
  virtual void write(const std::string& key, std::string_view bytes) const = 0;
  /// It need not exist.
  virtual void remove(const std::string& key) const = 0;
  /// Frees the parts that a killed `write` has left of this key, or of the keys below it.
  virtual void abort_writes(const std::string& key) const = 0;
};

}  // namespace trainer::sdk

extern "C" TRAINER_API void trainer_open_bucket(const std::string& bucket,
                                                std::unique_ptr<trainer::sdk::ObjectStore>& store);
