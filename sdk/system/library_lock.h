// Lets plugins share a library that is not thread-safe.
#pragma once

#include <mutex>
#include <string>

namespace trainer::sdk {

/// Returns the same mutex to every plugin that names this library.
std::mutex& mutex_of_library(const std::string& name);

}  // namespace trainer::sdk
