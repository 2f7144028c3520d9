// The token files of nanoGPT, llm.c and Megatron, mapped.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include <trainer/api/data.h>

#include "files/flat_tokens.h"
#include "files/formats.h"
#include "files/token_file.h"

namespace trainer::data {

/// An array of ids with no header, as nanoGPT writes.
std::unique_ptr<TokenFile> open_bare_tokens(const std::filesystem::path& file, IdType type,
                                            Separator separator);

/// By the first bytes of a file.
bool is_llmc_file(std::string_view beginning);
/// If `tokenizer` is given and is not the one of llm.c's header, it throws a Refusal if the ids
/// bear the header out. Otherwise it warns, and takes `separator`.
std::unique_ptr<TokenFile> open_llmc_tokens(const std::filesystem::path& file,
                                            const Tokenizer* tokenizer, Separator separator,
                                            Detection detection);

/// The index that lies beside a Megatron file.
std::filesystem::path megatron_index_of(std::filesystem::path file);
std::unique_ptr<TokenFile> open_megatron_tokens(const std::filesystem::path& file);

}  // namespace trainer::data
