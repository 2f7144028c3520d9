// An entry of `data.train` or `data.eval` that names a file, a folder or a glob in a bucket.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace trainer::data {

/// Downloads what it names, and returns an entry for the copies. Throws a Refusal if it is nothing.
std::string download_entry(const std::string& entry);

/// If it names shards, downloads only the tokenizer beside them.
std::optional<std::filesystem::path> download_tokenizer_beside(const std::string& entry);

}  // namespace trainer::data
