// Reading an array, however it is stored.
#pragma once

#include <cstdint>
#include <string>

#include <trainer/sdk/io/file.h>
#include <trainer/sdk/system/task_pool.h>

#include "contents.h"

namespace trainer::mdl {

struct PlacedArray {
  const StoredArray* array = nullptr;
  const Storage* storage = nullptr;
  const sdk::File* file = nullptr;

  /// Throws Damage unless the array fits in the file. Returns how many of its bytes are implied and
  /// not stored. Call it before `queue_read`.
  uint64_t check(uint64_t file_size) const;
  /// This and the destination must outlive the pool's tasks.
  void queue_read(const ArrayRead& read, sdk::TaskPool& pool) const;

  /// The file and the key, for messages.
  std::string where() const;
};

}  // namespace trainer::mdl
