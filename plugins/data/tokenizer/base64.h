// How tokenizer.json spells binary data.
#pragma once

#include <string>
#include <string_view>

namespace trainer::data::tokenizing {

std::string to_base64(std::string_view bytes);
/// Throws a Refusal for any other text.
std::string from_base64(std::string_view text);

}  // namespace trainer::data::tokenizing
