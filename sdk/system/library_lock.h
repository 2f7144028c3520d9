#pragma once

#include <mutex>
#include <string>

#include <trainer/api/export.h>

namespace trainer::sdk {

/// The same for every plugin that names this library, so that they can share one that is not
/// thread-safe.
TRAINER_API std::mutex& mutex_of_library(const std::string& name);

}  // namespace trainer::sdk
