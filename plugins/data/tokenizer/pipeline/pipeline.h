// Runs the steps of a tokenizer.json: added tokens, normalizer, pre-tokenizer and model.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "encoding.h"
#include "pipeline/added_tokens.h"
#include "pipeline/model.h"
#include "pipeline/normalizer.h"
#include "pipeline/pre_tokenizer.h"

namespace trainer::data::tokenizing {

class Pipeline final : public Encoding {
 public:
  /// Each throws a Refusal or an exception of the JSON library for what it cannot follow.
  static std::shared_ptr<const Model> read_model(const nlohmann::json& description,
                                                 ModelTables tables);
  Pipeline(const nlohmann::json& description, std::shared_ptr<const Model> model);

  void append(std::string_view text, Place place, std::vector<TokenId>& tokens) const override;
  size_t last_cut(std::string_view text) const override;

  size_t size() const override;
  std::string text_of(TokenId id) const override;
  std::optional<TokenId> find(std::string_view text) const override;
  bool is_marker(TokenId id) const override;

  /// As tokenizer.json lists them, with the ids that they have got.
  nlohmann::json added_tokens() const;

 private:
  void add_tokens(const nlohmann::json& entries);
  bool allows_cut(Neighbours neighbours) const;

  std::shared_ptr<const Model> model_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  AddedTokenFinder in_raw_text_;
  AddedTokenFinder in_normalized_text_;
  std::map<std::string, AddedToken, std::less<>> added_by_content_;
  std::map<TokenId, std::string> added_by_id_;
  std::optional<char32_t> space_mark_;
};

}  // namespace trainer::data::tokenizing
