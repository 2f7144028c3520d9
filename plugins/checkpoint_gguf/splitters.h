// llama.cpp does not read how a tokenizer splits text into words. It knows some ways by name.
#pragma once

#include <optional>

#include <nlohmann/json.hpp>

namespace trainer::gguf {

/// The `tokenizer.ggml.pre` for the tokenizer.json of a byte-level BPE; null if there is none.
const char* name_of_splitter(const nlohmann::json& definition);

/// For a BPE on characters, as SentencePiece's: whether a space is put before a text. Nothing if it
/// does more to a text than that and to write each space as U+2581.
std::optional<bool> puts_space_first(const nlohmann::json& definition);

}  // namespace trainer::gguf
