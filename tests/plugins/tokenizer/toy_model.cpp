#include "toy_model.h"

#include <format>

namespace trainer::testing {

ToyModel::ToyModel(Family family) {
  const bool falls_back = family == Family::byte_fallback;
  description = json::parse(falls_back ? R"({
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "model": {"byte_fallback": true,
              "vocab": {"▁": 256, "a": 257, "b": 258, "aa": 259, "ab": 260, "▁▁": 261, "▁ab": 262},
              "merges": ["a a", "a b", "▁ ▁", "▁ ab"]}})"
                                       : R"({
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"vocab": {"aa": 256, "ab": 257, "ĠĠ": 258, "Ġab": 259, "aaaa": 260, "ĊĊ": 261, "Ã©": 262},
              "merges": ["a a", "a b", "Ġ Ġ", "Ġ ab", "aa aa", "Ċ Ċ", "Ã ©"]}})");
  for (int byte = 0, unprintable = 256; byte < 256; ++byte) {
    const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const json spelled =
        json::parse(std::format("\"\\u{:04x}\"", is_printable ? byte : unprintable++));
    description["model"]["vocab"]
               [falls_back ? std::format("<0x{:02X}>", byte) : spelled.get<std::string>()] = byte;
  }
  for (const char* marker : {"<s>", "</s>", "<|im_end|>"}) {
    description["added_tokens"].push_back({{"content", marker}, {"special", true}});
  }
  description["post_processor"] = json::parse(R"({
    "type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}],
    "special_tokens": {"<s>": {"ids": [263]}}})");
}

}  // namespace trainer::testing
