// Looks up an option or a scalar of a checkpoint, which may be absent.
#pragma once

#include <trainer/api/checkpoint_reader.h>

namespace trainer::sdk {

/// Empty if there is no such entry.
template <class Values>
Value value_at(const Values& values, const typename Values::key_type& key) {
  const auto found = values.find(key);
  return found == values.end() ? Value() : found->second;
}

}  // namespace trainer::sdk
