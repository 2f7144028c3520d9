// Runs a parser of untrusted files in a process of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace trainer::mdl::foreign {

/// Runs `work` in a copy of this process, with time and memory in proportion to the file that it
/// parses, and returns its result or throws its Refusal. A crash, an overrun or any other exception
/// is Damage to that file. The copy has this thread alone, so `work` must not log.
std::string run_isolated(const std::string& file, uint64_t file_size,
                         const std::function<std::string()>& work);

}  // namespace trainer::mdl::foreign
