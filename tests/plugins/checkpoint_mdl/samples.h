#pragma once

#include <filesystem>
#include <string>

#include "file_format.h"
#include "storage_testing.h"

namespace trainer::testing {

/// A file of the unpacked archive in tests/fixtures/mdl. Do not change it.
inline std::filesystem::path golden(const std::string& name) {
  return std::filesystem::path(TRAINER_MDL_SAMPLES) / (name + ".mdl");
}

}  // namespace trainer::testing
