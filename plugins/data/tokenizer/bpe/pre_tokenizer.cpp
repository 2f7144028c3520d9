#include "bpe/pre_tokenizer.h"

#include <string>
#include <utility>

#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

/// PCRE2 has the last word, since it is at the same version of Unicode as `tokenizers`.
bool is_numeral(char32_t code) {
  static const Pattern numeral(R"(\p{N})");
  return code < 0x80 ? code >= '0' && code <= '9' : is_number(code) && numeral.matches(code);
}

}  // namespace

PreTokenizer::PreTokenizer(const nlohmann::json& description) {
  using enum Stage::Kind;
  for (const nlohmann::json* step : steps_of(description, "pretokenizers")) {
    const auto type = member_or<std::string>(*step, "type", "");
    if (byte_level_) {
      refuse_component("pre-tokenizer", *step, "after ByteLevel");
    } else if (type == "ByteLevel") {
      byte_level_ = true;
      if (member_or(*step, "add_prefix_space", true)) {
        stages_.push_back({lead_each});
      }
      if (member_or(*step, "use_regex", true)) {
        stages_.push_back({.kind = split_by_pattern, .pattern = Pattern(Pattern::gpt2)});
      }
    } else if (type == "Split") {
      const nlohmann::json& regex = member(step->at("pattern"), "Regex");
      if (regex.is_null() || step->at("behavior") != "Isolated") {
        refuse_component("pre-tokenizer", *step, "with other than a Regex that is Isolated");
      }
      stages_.push_back({.kind = split_by_pattern, .pattern = Pattern(regex.get<std::string>())});
    } else if (type == "Digits") {
      stages_.push_back(
          {member_or(*step, "individual_digits", false) ? split_digits : split_numbers});
    } else if (type == "Metaspace") {
      add_metaspace(*step);
    } else {
      refuse_component("pre-tokenizer", *step);
    }
  }
}

void PreTokenizer::add_metaspace(const nlohmann::json& step) {
  using enum Stage::Kind;
  const std::optional<char32_t> mark = only_character(step.at("replacement").get<std::string>());
  const auto scheme = member_or<std::string>(
      step, "prepend_scheme", member_or(step, "add_prefix_space", true) ? "always" : "never");
  if (!mark || (scheme != "always" && scheme != "first" && scheme != "never")) {
    refuse_component("pre-tokenizer", step, "with this replacement and prepend_scheme");
  }
  stages_.push_back({mark_spaces, *mark});
  if (scheme != "never") {
    stages_.push_back({scheme == "first" ? lead_first : lead_each, *mark});
  }
  if (member_or(step, "split", true)) {
    stages_.push_back({split_at_marks, *mark});
  }
}

void PreTokenizer::split_from(size_t index, std::string_view text, Lead lead,
                              const PieceSink& take) const {
  using enum Stage::Kind;
  if (index == stages_.size()) {
    take(text);
    return;
  }
  const Stage& stage = stages_[index];
  // A cut is at a boundary of the first stage of these two kinds, so later ones see whole pieces.
  if (lead == Lead::continued && (stage.kind == split_by_pattern || stage.kind == split_at_marks)) {
    lead = Lead::later;
  }
  const PieceSink to_next_stage = [&](std::string_view piece) {
    split_from(index + 1, piece, std::exchange(lead, Lead::later), take);
  };
  const PieceSink& pass = index + 1 == stages_.size() ? take : to_next_stage;

  switch (stage.kind) {
    case mark_spaces:
      pass(with_replaced(text, ' ', stage.mark));
      break;
    case lead_each:
    case lead_first:
      if ((stage.kind == lead_each ? lead != Lead::continued : lead == Lead::first) &&
          first_character(text).code != stage.mark) {
        pass(utf8_of(stage.mark).append(text));
      } else {
        pass(text);
      }
      break;
    case split_at_marks:
      split_where(text, [&](char32_t, char32_t right) { return right == stage.mark; }, pass);
      break;
    case split_digits:
      split_where(
          text, [](char32_t a, char32_t b) { return is_numeral(a) || is_numeral(b); }, pass);
      break;
    case split_numbers:
      split_where(
          text, [](char32_t a, char32_t b) { return is_numeral(a) != is_numeral(b); }, pass);
      break;
    case split_by_pattern:
      stage.pattern->split(text, pass);
      break;
  }
}

bool PreTokenizer::allows_cut(Neighbours neighbours, const BpeModel& model) const {
  using enum Stage::Kind;
  auto [left, right] = neighbours;
  for (const Stage& stage : stages_) {
    switch (stage.kind) {
      case mark_spaces:
        left = left == ' ' ? stage.mark : left;
        right = right == ' ' ? stage.mark : right;
        break;
      case lead_each:
      case lead_first:
        break;
      case split_at_marks:
        return right == stage.mark;
      case split_digits:
      case split_numbers:
        if (is_numeral(left) || is_numeral(right)) {
          return false;
        }
        break;
      case split_by_pattern:
        return stage.pattern->separates(left, right);
    }
  }
  return model.separates(left, right);
}

std::optional<char32_t> PreTokenizer::space_mark() const {
  for (const Stage& stage : stages_) {
    if (stage.kind == Stage::Kind::mark_spaces) {
      return stage.mark;
    }
  }
  return std::nullopt;
}

}  // namespace trainer::data::tokenizing
