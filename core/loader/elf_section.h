// Reads a section of a shared library without running any of its code.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace trainer {

/// The contents of a small section of a shared library, read without loading it; nothing if there
/// is no such section. Throws a Refusal, which does not name the file, if it is not a whole 64-bit
/// ELF library.
std::optional<std::string> read_elf_section(const std::filesystem::path& file,
                                            std::string_view name);

}  // namespace trainer
