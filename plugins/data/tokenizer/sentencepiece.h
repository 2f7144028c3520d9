// Turns SentencePiece's tokenizer.model into the tokenizer.json that `transformers` makes of it.
// Only the file's tables are used, as there, so SentencePiece's own library is not needed.
#pragma once

#include <string>

#include "model_folder.h"

namespace trainer::data::tokenizing {

/// The text of tokenizer.json, without the tokens that the folder's settings add or put around a
/// text. It completes those settings with what the file and the tokenizer's class imply.
std::string convert_sentencepiece(ModelFolder& folder);

}  // namespace trainer::data::tokenizing
