// Byte-pair encoding, which joins a word's characters by a list of merges.
#pragma once

#include <atomic>
#include <optional>

#include "pipeline/merges.h"
#include "pipeline/model.h"

namespace trainer::data::tokenizing {

class BpeModel final : public Model {
 public:
  BpeModel(const nlohmann::json& description, ModelTables tables, bool byte_level);

  void append(std::string_view piece, std::vector<TokenId>& tokens) const override;
  bool separates(char32_t left, char32_t right) const override;
  size_t count() const override { return vocabulary().count(); }

 private:
  void append_word(std::string_view word, std::vector<TokenId>& tokens) const override;
  void append_characters(std::string_view spelling, std::vector<TokenId>& tokens) const;

  Merges merges_;
  bool ignore_merges_;
  bool fuse_unknown_;
  std::optional<TokenId> unknown_;
  /// Whether every byte has a fallback token, and no merge takes one.
  bool fallback_is_inert_ = true;
  /// Absent if it is of no use.
  std::optional<JoinedPairs> joined_;
  mutable std::atomic_flag has_dropped_;
};

}  // namespace trainer::data::tokenizing
