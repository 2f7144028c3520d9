// The checks and errors that the readers of all formats share.
#pragma once

#include <filesystem>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/io/file.h>

namespace trainer::sdk {

/// Throws Damage or a Refusal. A resume skips a damaged checkpoint, which must not happen to a
/// sound one that this process only lacks the rights or the resources to read.
[[noreturn]] void throw_read_failure(const FileError& error);

/// Throws an Error unless `array`, which is null if there is none of that path, can serve the read.
void check_read(const ArrayRead& read, const StoredArray* array,
                const std::filesystem::path& checkpoint);

}  // namespace trainer::sdk
