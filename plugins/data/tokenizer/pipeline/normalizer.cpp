#include "pipeline/normalizer.h"

#include <algorithm>
#include <iterator>

#include <trainer/api/error.h>

#include "base64.h"

namespace trainer::data::tokenizing {
namespace {

/// Whether the form keeps both as they are, whatever surrounds them.
bool form_spares(NormalForm form, Neighbours neighbours) {
  const auto [left, right] = neighbours;
  const bool is_hangul_part = left >= 0x1100 && left <= 0x11FF;
  const std::string both = utf8_of(left) + utf8_of(right);
  return (is_letter(left) || is_number(left) || is_punctuation(left)) && !is_hangul_part &&
         (is_white_space(right) || is_punctuation(right)) && normalized(both, form) == both;
}

void append_unless_mark(char32_t code, std::string& out) {
  out += is_mark(code) ? "" : utf8_of(code);
}

/// `Nmt` drops control characters, and makes spaces of others that do not show.
void append_for_nmt(char32_t code, std::string& out) {
  constexpr std::u32string_view spaces =
      U"\t\n\f\r\u1680\u200B\u200C\u200D\x200E\x200F\u2028\u2029\u2581\uFEFF\uFFFD";
  if (spaces.find(code) != std::u32string_view::npos) {
    out += ' ';
  } else if (code == 0 || (code >= ' ' && code != 0x7F && code != 0x8F && code != 0x9F)) {
    out += utf8_of(code);
  }
}

}  // namespace

std::string with_replaced(std::string_view text, char32_t from, char32_t to) {
  const std::string old = utf8_of(from);
  const std::string replacement = utf8_of(to);
  std::string result;
  result.reserve(text.size() + text.size() / 2);
  for (size_t at = text.find(old); at != std::string_view::npos; at = text.find(old)) {
    result.append(text.substr(0, at)).append(replacement);
    text.remove_prefix(at + old.size());
  }
  result += text;
  return result;
}

Normalizer::Normalizer(const nlohmann::json& description) {
  for (const nlohmann::json* step : steps_of(description, "normalizers")) {
    add_step(*step);
    constexpr size_t longest_content = 64;
    if (!steps_.empty() && steps_.back().content.size() > longest_content) {
      refuse_component("normalizer", *step, "with so long a text");
    }
  }
}

void Normalizer::add_step(const nlohmann::json& step) {
  using enum Step::Kind;
  const auto type = member_or<std::string>(step, "type", "");
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    steps_.push_back({normal_form, {type.ends_with('C'), type.starts_with("NFK")}});
  } else if (type == "Lowercase") {
    steps_.push_back({.kind = each_character, .rewrite = append_lowercase});
  } else if (type == "StripAccents") {
    steps_.push_back({.kind = each_character, .rewrite = append_unless_mark});
  } else if (type == "Nmt") {
    steps_.push_back({.kind = each_character, .rewrite = append_for_nmt});
  } else if (type == "Precompiled") {
    const std::string bytes = from_base64(step.at("precompiled_charsmap").get<std::string>());
    steps_.push_back({.kind = character_map, .map = CharacterMap(bytes)});
  } else if (type == "Prepend") {
    steps_.push_back({.kind = prepend, .content = step.at("prepend").get<std::string>()});
  } else if (type == "Strip") {
    if (step.at("strip_left").get<bool>()) {
      steps_.push_back({strip_left});
    }
    if (step.at("strip_right").get<bool>()) {
      steps_.push_back({strip_right});
    }
  } else if (type == "Replace") {
    add_replacement(step);
  } else {
    refuse_component("normalizer", step);
  }
}

void Normalizer::add_replacement(const nlohmann::json& step) {
  using enum Step::Kind;
  const auto content = step.at("content").get<std::string>();
  const Pattern pattern = Pattern::described_by(step.at("pattern"));
  const std::optional<char32_t> from = only_character(pattern.literal());
  if (from && only_character(content)) {
    steps_.push_back({.kind = replace_character, .content = content, .from = *from});
  } else if (pattern.is_start_of_text()) {
    steps_.push_back({.kind = prepend, .content = content});
  } else {
    steps_.push_back({.kind = replace_matches, .content = content, .pattern = pattern});
  }
}

// In `tokenizers` a result begins its document only if its first character stands for the first.
std::string Normalizer::Step::apply(std::string_view text, Lead& lead, size_t limit) const {
  std::string result;
  const auto lose_start_if = [&lead](bool is_lost) {
    lead = is_lost && lead == Lead::first ? Lead::later : lead;
  };
  switch (kind) {
    case Kind::normal_form:
      return normalized(text, form);
    case Kind::each_character:
      while (!text.empty()) {
        const Character character = first_character(text);
        if (character.code == Character::stray) {
          result += text[0];
        } else {
          rewrite(character.code, result);
        }
        lose_start_if(result.empty());
        text.remove_prefix(character.size);
      }
      break;
    case Kind::character_map:
      return map->apply(text, limit);
    case Kind::prepend:
      return std::string(lead == Lead::continued ? "" : content).append(text);
    case Kind::strip_left:
      result = lead == Lead::continued ? text : without_leading(text, is_white_space);
      lose_start_if(result.size() < text.size());
      break;
    case Kind::strip_right:
      return std::string(without_trailing(text, is_white_space));
    case Kind::replace_character:
      return with_replaced(text, from, first_character(content).code);
    case Kind::replace_matches:
      pattern->scan(text, [&](std::string_view part, Pattern::Part what) {
        const bool is_match = what == Pattern::Part::match;
        lose_start_if(is_match && part.data() == text.data() && !part.empty() &&
                      (content.empty() || !only_character(part)));
        result += result.size() > limit ? "" : is_match ? content : part;
      });
      break;
  }
  return result;
}

std::string_view Normalizer::apply(std::string_view text, Lead& lead, std::string& storage) const {
  const size_t limit = 32 * text.size() + 1024;
  for (const Step& step : steps_) {
    if (!text.empty()) {
      text = storage = step.apply(text, lead, limit);
    }
    if (text.size() > limit) {
      throw Refusal("the tokenizer's normalizer makes a text more than 32 times as long");
    }
  }
  return text;
}

std::vector<Neighbours> Normalizer::Step::across_cut(Neighbours neighbours) const {
  const auto [left, right] = neighbours;
  const auto rewritten = [this](char32_t code) {
    std::string text;
    rewrite(code, text);
    return only_character(text);
  };
  const auto if_safe = [](bool is_safe, Neighbours result) {
    return std::vector<Neighbours>(is_safe ? 1 : 0, result);
  };
  switch (kind) {
    case Kind::normal_form:
      return if_safe(form_spares(form, neighbours), neighbours);
    case Kind::each_character:
      return if_safe(rewritten(left) && rewritten(right),
                     {rewritten(left).value_or(0), rewritten(right).value_or(0)});
    case Kind::character_map: {
      const std::optional<Neighbours> mapped = map->across_cut(neighbours);
      return if_safe(mapped.has_value(), mapped.value_or(neighbours));
    }
    case Kind::prepend:
      return {neighbours};
    case Kind::strip_left:
    case Kind::strip_right:
      return if_safe(!is_white_space(left), neighbours);
    case Kind::replace_character: {
      const char32_t to = first_character(content).code;
      return {Neighbours{left == from ? to : left, right == from ? to : right}};
    }
    case Kind::replace_matches:
      break;
  }
  if (pattern->may_hold(left) || !pattern->may_hold(right) || content.empty()) {
    return if_safe(!pattern->may_hold(left) && !pattern->may_hold(right), neighbours);
  }
  // A match may begin at the cut, or not.
  return {neighbours, Neighbours{left, first_character(content).code}};
}

std::vector<Neighbours> Normalizer::across_cut(Neighbours neighbours) const {
  constexpr size_t most_outcomes = 8;
  std::vector<Neighbours> outcomes{neighbours};
  for (const Step& step : steps_) {
    std::vector<Neighbours> next;
    for (const Neighbours outcome : outcomes) {
      const std::vector<Neighbours> more = step.across_cut(outcome);
      if (more.empty() || next.size() > most_outcomes) {
        return {};
      }
      std::ranges::copy(more, std::back_inserter(next));
    }
    outcomes = std::move(next);
  }
  return outcomes;
}

std::optional<char32_t> Normalizer::space_mark() const {
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::replace_character && step.from == ' ') {
      return first_character(step.content).code;
    }
  }
  return std::nullopt;
}

}  // namespace trainer::data::tokenizing
