// Maps ids to the tokens of `model.vocab`, as that spells them, and back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "json_file.h"
#include "text_tokenizer.h"

namespace trainer::data::tokenizing {

class Vocabulary {
 public:
  Vocabulary(StringList spellings, std::vector<TokenId> ids);

  std::optional<TokenId> find(std::string_view spelling) const;
  /// Empty if no token has this id.
  std::string_view spelling_of(TokenId id) const;

  size_t count() const { return count_; }
  /// One more than the largest id.
  size_t size() const { return entry_of_id_.size(); }

 private:
  static constexpr uint32_t vacant = UINT32_MAX;
  struct Slot {
    uint32_t entry = vacant;
    uint32_t hash = 0;
  };

  size_t slot_of(std::string_view spelling, uint32_t hash) const;

  StringList spellings_;
  std::vector<TokenId> ids_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> entry_of_id_;
  size_t count_ = 0;
};

/// A byte-level vocabulary has one printable character for each byte.
void spell_bytes(std::string_view bytes, std::string& spelling);
/// `spelling` itself if it has other characters.
std::string bytes_spelled_by(std::string_view spelling);

}  // namespace trainer::data::tokenizing
