// What this process may use of the machine, which in a container is less than the machine has.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

namespace trainer::sdk {

/// The physical cores that affinity allows, capped by the container's quota; at least 1.
/// `root` is where /proc and /sys are found.
int usable_cores(const std::filesystem::path& root = "/");

/// The same text in processes that may run on the same cores of the same machine.
std::string identify_cores(const std::filesystem::path& root = "/");

/// The memory that could still be taken without swapping or passing the container's limit.
size_t available_memory(const std::filesystem::path& root = "/");

/// What this process alone could still map within `ulimit -v` and `ulimit -d`; nothing if neither
/// is set. Memory counts against these when it is reserved, used or not.
std::optional<size_t> address_space_left();

/// Of this process: now, and the most so far.
size_t resident_memory();
size_t peak_resident_memory();

}  // namespace trainer::sdk
