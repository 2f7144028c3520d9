#include "bpe/normalizer.h"

#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

/// Whether composition keeps both as they are, whatever surrounds them.
bool composition_spares(Neighbours neighbours) {
  const auto [left, right] = neighbours;
  const bool is_hangul_part = left >= 0x1100 && left <= 0x11FF;
  const std::string both = utf8_of(left) + utf8_of(right);
  return (is_letter(left) || is_number(left) || is_punctuation(left)) && !is_hangul_part &&
         (is_white_space(right) || is_punctuation(right)) && composed(both) == both;
}

}  // namespace

std::optional<char32_t> only_character(std::string_view text) {
  if (text.empty() || first_character(text).size != text.size()) {
    return std::nullopt;
  }
  return first_character(text).code;
}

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
  constexpr size_t longest_prefix = 64;
  for (const nlohmann::json* step : steps_of(description, "normalizers")) {
    const auto type = member_or<std::string>(*step, "type", "");
    if (type == "NFC") {
      steps_.push_back({Step::Kind::compose});
    } else if (type == "Prepend") {
      steps_.push_back({Step::Kind::prepend, step->at("prepend").get<std::string>()});
      if (steps_.back().prefix.size() > longest_prefix) {
        refuse_component("normalizer", *step, "with so long a text");
      }
    } else if (type == "Replace") {
      const auto from = only_character(member_or<std::string>(step->at("pattern"), "String", ""));
      const auto to = only_character(step->at("content").get<std::string>());
      if (!from || !to) {
        refuse_component("normalizer", *step, "with other than one character for another");
      }
      steps_.push_back({Step::Kind::replace, {}, *from, *to});
    } else {
      refuse_component("normalizer", *step);
    }
  }
}

std::string_view Normalizer::apply(std::string_view text, Lead lead, std::string& storage) const {
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::compose) {
      text = storage = composed(text);
    } else if (step.kind == Step::Kind::replace) {
      text = storage = with_replaced(text, step.from, step.to);
    } else if (lead != Lead::continued && !text.empty()) {
      text = storage = std::string(step.prefix).append(text);
    }
  }
  return text;
}

std::optional<Neighbours> Normalizer::across_cut(Neighbours neighbours) const {
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::compose && !composition_spares(neighbours)) {
      return std::nullopt;
    }
    if (step.kind == Step::Kind::replace) {
      neighbours = {neighbours.left == step.from ? step.to : neighbours.left,
                    neighbours.right == step.from ? step.to : neighbours.right};
    }
  }
  return neighbours;
}

std::optional<char32_t> Normalizer::space_mark() const {
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::replace && step.from == ' ') {
      return step.to;
    }
  }
  return std::nullopt;
}

}  // namespace trainer::data::tokenizing
