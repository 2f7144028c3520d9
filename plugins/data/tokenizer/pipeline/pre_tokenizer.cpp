#include "pipeline/pre_tokenizer.h"

#include <functional>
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
  bool is_spelled = false;
  for (const nlohmann::json* step : steps_of(description, "pretokenizers")) {
    if (byte_level_ &&
        (member(*step, "type") == "ByteLevel" || member(*step, "type") == "Metaspace")) {
      refuse_component("pre-tokenizer", *step, "after ByteLevel");
    }
    // The model spells its pieces itself, so only a step after ByteLevel needs that done here.
    if (byte_level_ && !std::exchange(is_spelled, true)) {
      stages_.push_back({spell});
    }
    add_step(*step);
  }
  if (is_spelled) {
    stages_.push_back({unspell});
  }
}

void PreTokenizer::add_step(const nlohmann::json& step) {
  using enum Stage::Kind;
  using Behavior = Splitter::Behavior;
  constexpr std::string_view punctuation = R"([!-/:-@\x{5B}-`{-~\p{P}])";
  const auto type = member_or<std::string>(step, "type", "");
  const auto behavior = [&step] {
    return Splitter::behavior_named(member_or<std::string>(step, "behavior", "Isolated"));
  };
  if (type == "ByteLevel") {
    byte_level_ = true;
    if (member_or(step, "add_prefix_space", true)) {
      stages_.push_back({lead_each});
    }
    if (member_or(step, "use_regex", true)) {
      add_splitter(Splitter(Pattern(Pattern::gpt2)));
    }
  } else if (type == "Split") {
    add_splitter(Splitter(Pattern::described_by(step.at("pattern")), behavior(),
                          member_or(step, "invert", false)));
  } else if (type == "Digits") {
    stages_.push_back({member_or(step, "individual_digits", false) ? split_digits : split_numbers});
  } else if (type == "Metaspace") {
    add_metaspace(step);
  } else if (type == "Whitespace") {
    add_splitter(Splitter(Pattern(Pattern::words), Behavior::removed, true));
  } else if (type == "WhitespaceSplit") {
    add_splitter(Splitter(Pattern(R"(\s+)"), Behavior::removed));
  } else if (type == "Punctuation") {
    add_splitter(Splitter(Pattern(punctuation), behavior()));
  } else if (type == "BertPreTokenizer") {
    add_splitter(Splitter(Pattern(R"(\s+)"), Behavior::removed));
    add_splitter(Splitter(Pattern(punctuation)));
  } else if (type == "CharDelimiterSplit") {
    add_splitter(
        Splitter(Pattern::of_literal(step.at("delimiter").get<std::string>()), Behavior::removed));
  } else {
    refuse_component("pre-tokenizer", step);
  }
}

void PreTokenizer::add_splitter(Splitter splitter) {
  stages_.push_back({.kind = Stage::Kind::split_by_pattern, .splitter = std::move(splitter)});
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
                              const Sinks& sinks) const {
  using enum Stage::Kind;
  if (index == stages_.size()) {
    (lead == Lead::continued ? sinks.rest : sinks.whole)(text);
    return;
  }
  const Stage& stage = stages_[index];
  // After the stage at whose boundary the cut is, later ones see whole pieces.
  if (lead == Lead::continued &&
      (stage.kind == split_at_marks || (stage.splitter && stage.splitter->begins_piece(text)))) {
    lead = Lead::later;
  }
  const auto pass_on = [&](std::string_view piece) {
    const bool follows_removed = stage.splitter && piece.data() != text.data();
    const Lead own = std::exchange(lead, Lead::later);
    split_from(index + 1, piece, follows_removed ? Lead::later : own, sinks);
  };
  const PieceSink to_next_stage = std::cref(pass_on);
  const PieceSink& pass =
      index + 1 == stages_.size() && lead != Lead::continued ? sinks.whole : to_next_stage;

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
      stage.splitter->split(text, pass);
      break;
    case spell: {
      std::string spelled;
      spell_bytes(text, spelled);
      pass(spelled);
      break;
    }
    case unspell:
      pass(bytes_spelled_by(text));
      break;
  }
}

bool PreTokenizer::allows_cut(Neighbours neighbours, const Model& model) const {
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
        if (const auto cut = stage.splitter->cut_at({left, right});
            cut != Splitter::Cut::within_piece) {
          return cut == Splitter::Cut::between_pieces;
        }
        break;
      case spell:
      case unspell:
        return false;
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
