// Trains a byte-level BPE tokenizer, and writes the files that `transformers` loads.
#pragma once

#include <trainer/api/data.h>

#include "selection.h"

namespace trainer::data {

/// `options` are those of `[data]`, which say how records are read.
TokenizerTrainer::Totals train_tokenizer(const Selection& selection, const Options& options,
                                         const TokenizerTrainer::Request& request);

}  // namespace trainer::data
