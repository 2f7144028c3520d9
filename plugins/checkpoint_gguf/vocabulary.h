// States the tokenizer, its special tokens and the chat template as llama.cpp reads them.
#pragma once

#include <trainer/api/checkpoint_reader.h>

#include "header.h"

namespace trainer::gguf {

/// `options` are as a ModelExporter gets them. There are as many tokens as the model has. Throws a
/// Refusal if there is no tokenizer, or one that llama.cpp lacks.
void set_vocabulary(const OptionValues& options, int64_t vocab_size, Header& header);

}  // namespace trainer::gguf
