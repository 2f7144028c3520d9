#include "pipeline/pipeline.h"

#include <algorithm>
#include <array>
#include <format>
#include <utility>

#include <trainer/api/error.h>

#include "pipeline/bpe.h"
#include "pipeline/unigram.h"
#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

constexpr size_t most_added_bytes = size_t{4} << 20;

/// The kinds whose work `text_of` does.
void check_decoder(const nlohmann::json& description) {
  constexpr std::array<std::string_view, 6> known{"ByteLevel", "ByteFallback", "Fuse",
                                                  "Metaspace", "Replace",      "Strip"};
  for (const nlohmann::json* step : steps_of(description, "decoders")) {
    if (std::ranges::count(known, member_or<std::string>(*step, "type", "")) == 0) {
      refuse_component("decoder", *step);
    }
  }
}

}  // namespace

std::shared_ptr<const Model> Pipeline::read_model(const nlohmann::json& description,
                                                  ModelTables tables) {
  const nlohmann::json& model = member(description, "model");
  if (model.is_null()) {
    throw Refusal("it has no model, so it is no tokenizer.json of the library `tokenizers`");
  }
  // Old files name no type.
  const auto type = member_or<std::string>(model, "type",
                                           model.contains("merges") ? "BPE"
                                           : tables.scores.empty()  ? ""
                                                                    : "Unigram");
  const bool is_byte_level = PreTokenizer(member(description, "pre_tokenizer")).is_byte_level();
  if (type == "Unigram") {
    return std::make_shared<UnigramModel>(model, std::move(tables), is_byte_level);
  }
  if (type != "BPE" || !model.contains("merges")) {
    refuse_component("model", model);
  }
  const nlohmann::json bpe{{"type", "BPE"}};
  if (member_or(model, "dropout", 0.0) != 0) {
    refuse_component("model", bpe, "with dropout");
  }
  for (const std::string affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!member_or<std::string>(model, affix, "").empty()) {
      refuse_component("model", bpe, "with " + affix);
    }
  }
  if (tables.ids.empty()) {
    throw Refusal("model.vocab has no tokens");
  }
  return std::make_shared<BpeModel>(model, std::move(tables), is_byte_level);
}

Pipeline::Pipeline(const nlohmann::json& description, std::shared_ptr<const Model> model)
    : model_(std::move(model)),
      normalizer_(member(description, "normalizer")),
      pre_tokenizer_(member(description, "pre_tokenizer")),
      space_mark_(normalizer_.space_mark() ? normalizer_.space_mark()
                                           : pre_tokenizer_.space_mark()) {
  check_decoder(member(description, "decoder"));
  add_tokens(member(description, "added_tokens"));
}

void Pipeline::add_tokens(const nlohmann::json& entries) {
  size_t bytes = 0;
  for (const nlohmann::json& entry : entries) {
    const auto content = entry.at("content").get<std::string>();
    bytes += content.size();
    if (content.size() > longest_added_token || bytes > most_added_bytes) {
      throw Refusal(std::format("added tokens may have {} bytes each, and {} in all",
                                longest_added_token, most_added_bytes));
    }
    if (content.empty()) {
      continue;
    }
    // As in `tokenizers`, a new token takes the next id, whichever the file states.
    const auto known = added_by_content_.find(content);
    const size_t next = std::max<size_t>(
        model_->count(), added_by_id_.empty() ? 0 : added_by_id_.rbegin()->first + 1);
    const TokenId id = known != added_by_content_.end()
                           ? known->second.id
                           : model_->vocabulary().find(content).value_or(next);
    added_by_id_[id] = content;
    added_by_content_[content] = {
        .content = content,
        .id = id,
        .single_word = member_or(entry, "single_word", false),
        .strips_left = member_or(entry, "lstrip", false),
        .strips_right = member_or(entry, "rstrip", false),
        .normalized = member_or(entry, "normalized", !member_or(entry, "special", false)),
        .special = member_or(entry, "special", false)};
  }
  for (const auto& [content, token] : added_by_content_) {
    AddedToken sought = token;
    std::string storage;
    if (token.normalized) {
      Lead lead = Lead::first;
      sought.content = normalizer_.apply(content, lead, storage);
    }
    (token.normalized ? in_normalized_text_ : in_raw_text_).add(std::move(sought));
  }
}

nlohmann::json Pipeline::added_tokens() const {
  nlohmann::json list = nlohmann::json::array();
  for (const auto& [id, content] : added_by_id_) {
    const AddedToken& token = added_by_content_.at(content);
    list.push_back({{"id", id},
                    {"content", content},
                    {"single_word", token.single_word},
                    {"lstrip", token.strips_left},
                    {"rstrip", token.strips_right},
                    {"normalized", token.normalized},
                    {"special", token.special}});
  }
  return list;
}

void Pipeline::append(std::string_view text, Place place, std::vector<TokenId>& tokens) const {
  const PreTokenizer::Sinks to_model{
      .whole = [&](std::string_view piece) { model_->append(piece, tokens); },
      .rest = [&](std::string_view rest) { model_->append_rest(rest, tokens); }};
  const AddedTokenFinder::TextSink to_pre_tokenizer = [&](std::string_view part, Lead lead) {
    pre_tokenizer_.split(part, lead, to_model);
  };
  in_raw_text_.split(text, place == Place::start ? Lead::first : Lead::continued, tokens,
                     [&](std::string_view part, Lead lead) {
                       std::string storage;
                       part = normalizer_.apply(part, lead, storage);
                       in_normalized_text_.split(part, lead, tokens, to_pre_tokenizer);
                     });
}

bool Pipeline::allows_cut(Neighbours neighbours) const {
  // An added token may take the white space beside it, however much there is.
  if (neighbours.left == Character::stray || neighbours.right == Character::stray ||
      is_white_space(neighbours.left)) {
    return false;
  }
  const std::vector<Neighbours> outcomes = normalizer_.across_cut(neighbours);
  return !outcomes.empty() && !in_raw_text_.may_touch(neighbours) &&
         std::ranges::all_of(outcomes, [this](Neighbours outcome) {
           return !is_white_space(outcome.left) && pre_tokenizer_.allows_cut(outcome, *model_) &&
                  !in_normalized_text_.may_touch(outcome);
         });
}

size_t Pipeline::last_cut(std::string_view text) const {
  return last_boundary(text, [this](Neighbours neighbours) { return allows_cut(neighbours); });
}

size_t Pipeline::size() const {
  return std::max<size_t>(model_->vocabulary().size(),
                          added_by_id_.empty() ? 0 : added_by_id_.rbegin()->first + 1);
}

std::string Pipeline::text_of(TokenId id) const {
  if (const std::optional<char> byte = model_->fallback_byte_of(id)) {
    return {*byte};
  }
  if (const auto added = added_by_id_.find(id); added != added_by_id_.end()) {
    return added->second;
  }
  const std::string_view spelling = model_->vocabulary().spelling_of(id);
  const std::string text =
      model_->is_byte_level() ? bytes_spelled_by(spelling) : std::string(spelling);
  return space_mark_ ? with_replaced(text, *space_mark_, ' ') : text;
}

std::optional<TokenId> Pipeline::find(std::string_view text) const {
  if (const auto added = added_by_content_.find(text); added != added_by_content_.end()) {
    return added->second.id;
  }
  std::vector<TokenId> tokens;
  try {
    append(text, Place::after_cut, tokens);
  } catch (const Refusal&) {
    tokens.clear();  // A text that cannot be encoded is no one token.
  }
  return tokens.size() == 1 && text_of(tokens[0]) == text ? tokens[0]
                                                          : model_->vocabulary().find(text);
}

bool Pipeline::is_marker(TokenId id) const {
  return added_by_id_.contains(id) && !without_leading(text_of(id), is_white_space).empty();
}

}  // namespace trainer::data::tokenizing
