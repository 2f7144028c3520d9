// Reads a record that is tokenized already.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "records/values.h"
#include "text_tokenizer.h"

namespace trainer::data {

/// The lists beside `input_ids` that say which of its tokens are targets.
constexpr std::array<std::string_view, 4> target_keys{"labels", "completion_mask",
                                                      "assistant_masks", "loss_mask"};

/// Takes `input_ids`, `attention_mask` and the `target_keys` out of the record. Throws a Refusal
/// with the cause alone.
Example take_token_ids(Record& record, int64_t vocab_size, float weight);

}  // namespace trainer::data
