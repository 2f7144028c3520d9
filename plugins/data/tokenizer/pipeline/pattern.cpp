#include "pipeline/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <format>
#include <functional>
#include <new>

#include <trainer/api/error.h>
#include <trainer/sdk/io/text.h>

#include "unicode.h"

namespace trainer::data::tokenizing {
namespace {

constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view mistral_nemo_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr std::string_view qwen3_5_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view o200k_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view deepseek3_pattern =
    R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Whether it is one of those for which `separates` is known to be right.
bool is_familiar(std::string_view source) {
  std::string escaped;
  for (const char byte : source) {
    escaped += byte == '\r' ? "\\r" : byte == '\n' ? "\\n" : std::string{byte};
  }
  constexpr std::array familiar{Pattern::gpt2,  Pattern::qwen2,       Pattern::words,
                                llama3_pattern, mistral_nemo_pattern, qwen3_5_pattern,
                                o200k_pattern,  deepseek3_pattern};
  return std::ranges::count(familiar, escaped) > 0;
}

/// Whether it is one character or one class of them, such as `\s`, `\p{N}` or `[a-z]`.
bool is_one_class(std::string_view source) {
  if (source.starts_with('[')) {
    return source.find(']') == source.size() - 1;
  }
  if (source.starts_with("\\p{") || source.starts_with("\\x{")) {
    return source.find('}') == source.size() - 1;
  }
  return source == " " || source == "\\s" || source == "\\d" || source == "\\n";
}

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

[[noreturn]] void refuse_pattern(std::string_view source, std::string_view reason) {
  throw Refusal(std::format("the pattern {:.200} cannot be used: {}", source, reason));
}

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 200> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

std::string in_pcre2_syntax(std::string_view source) {
  std::string result;
  bool in_class = false;
  for (std::string_view rest = source; !rest.empty();) {
    size_t size = rest[0] == '\\' ? 2 : 1;
    if (rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{")) {
      size = std::min(rest.find('}'), rest.size()) + 1;
    }
    for (const std::string_view other : {"\\h", "\\H", "\\v", "\\K", "\\Q", in_class ? "[" : "}+",
                                         in_class ? "&&" : "(?m", in_class ? "[" : "(*"}) {
      if (rest.starts_with(other)) {
        refuse_pattern(source, std::format("{} is not supported there", other));
      }
    }
    const std::string_view element = rest.substr(0, size);
    in_class = element == "[" || (in_class && element != "]");
    // PCRE2's own \s takes U+180E too.
    result += element == "\\s"   ? "\\p{White_Space}"
              : element == "\\S" ? "\\P{White_Space}"
                                 : element;
    rest.remove_prefix(element.size());
  }
  return result;
}

/// What a thread needs to match.
struct Matcher {
  Matcher() {
    if (!found || !context) {
      throw std::bad_alloc();
    }
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
    pcre2_set_heap_limit(context.get(), 1 << 18);  // In KiB.
  }

  Owned<pcre2_match_data> found{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(1 << 15, 1 << 26, nullptr),
                               pcre2_jit_stack_free};
};

const Matcher& matcher_of_thread() {
  thread_local const Matcher matcher;
  return matcher;
}

}  // namespace

struct Pattern::Compiled {
  std::string source;
  Owned<pcre2_code> code;
  /// Some systems forbid making machine code.
  bool is_native;
};

Pattern::Pattern(std::string_view source)
    : literal_(source == " " ? source : ""),
      is_class_(is_one_class(source)),
      is_familiar_(is_familiar(source)) {
  for (const std::string_view count : {"+", "{1,2}", "{1,3}", "{2,}"}) {
    const std::string_view repeated = source.substr(0, source.rfind(count));
    if (source.ends_with(count) && is_one_class(repeated)) {
      class_ = std::make_shared<Pattern>(repeated);
      is_class_ = count != "{2,}";
    }
  }
  const std::string translated = in_pcre2_syntax(source);
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                    &offset, nullptr),
      pcre2_code_free);
  if (!code) {
    refuse_pattern(source, pcre2_message(error));
  }
  const bool is_native = pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE) == 0;
  compiled_ = std::make_shared<Compiled>(Compiled{std::string(source), std::move(code), is_native});
}

Pattern Pattern::of_literal(std::string_view text) {
  std::string source;
  for (std::string_view rest = text; !rest.empty();
       rest.remove_prefix(first_character(rest).size)) {
    source += std::format("\\x{{{:x}}}", uint32_t{first_character(rest).code});
  }
  Pattern pattern(source);
  pattern.literal_ = text;
  return pattern;
}

Pattern Pattern::described_by(const nlohmann::json& description) {
  return description.contains("String") ? of_literal(description["String"].get<std::string>())
                                        : Pattern(description.at("Regex").get<std::string>());
}

bool Pattern::is_start_of_text() const {
  return compiled_->source == R"(\A)" || compiled_->source == R"((?<!\n)^)" ||
         compiled_->source == "(?<!\n)^";
}

bool Pattern::may_hold(char32_t code) const {
  if (!literal_.empty()) {
    return code != Character::stray && literal_.find(utf8_of(code)) != std::string::npos;
  }
  return class_ ? class_->matches(code) : !is_class_ || matches(code);
}

template <class Take>
void Pattern::scan_any(std::string_view text, const Take& take) const {
  // Each such search reads all of the text, so one for each stray byte would take quadratic time.
  const bool has_strays = sdk::find_invalid_utf8(text).has_value();
  const auto is_valid = [](char32_t code) { return code != Character::stray; };
  while (!text.empty()) {
    const size_t valid = text.size() - (has_strays ? without_leading(text, is_valid).size() : 0);
    scan_valid(text.substr(0, valid), take);
    text.remove_prefix(valid);
    const std::string_view rest = without_leading(text, std::not_fn(is_valid));
    if (rest.size() < text.size()) {
      take(text.substr(0, text.size() - rest.size()), Part::strays);
    }
    text = rest;
  }
}

template <class Take>
void Pattern::scan_valid(std::string_view text, const Take& take) const {
  const Matcher& of_thread = matcher_of_thread();
  pcre2_match_data* const found = of_thread.found.get();
  pcre2_match_context* const context = of_thread.context.get();
  const PCRE2_SIZE* const span = pcre2_get_ovector_pointer(found);
  const auto match = compiled_->is_native ? pcre2_jit_match : pcre2_match;
  const auto most_steps =
      static_cast<uint32_t>(std::min<size_t>(10'000'000 + 16 * text.size(), UINT32_MAX));

  size_t taken = 0;
  bool has_matched = false;
  for (size_t from = 0; from <= text.size() && (!has_matched || taken != text.size());) {
    pcre2_set_match_limit(context, most_steps);  // `take` may match too.
    const int outcome = match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                              text.size(), from, PCRE2_NO_UTF_CHECK, found, context);
    if (outcome == PCRE2_ERROR_NOMATCH) {
      break;
    }
    if (outcome < 0) {
      refuse_pattern(compiled_->source, pcre2_message(outcome));
    }
    const size_t begin = span[0];
    const size_t end = span[1];
    if (begin > taken) {
      take(text.substr(taken, begin - taken), Part::gap);
    }
    // As in Oniguruma, an empty match does not count right after another match.
    if (end > taken || !has_matched) {
      take(text.substr(begin, end - begin), Part::match);
    }
    taken = end;
    has_matched = true;
    from = end > begin || end == text.size() ? end : end + first_character(text.substr(end)).size;
  }
  if (taken < text.size()) {
    take(text.substr(taken), Part::gap);
  }
}

void Pattern::split(std::string_view text, const PieceSink& take) const {
  scan_any(text, [&take](std::string_view part, Part /*what*/) {
    if (!part.empty()) {
      take(part);
    }
  });
}

void Pattern::scan(std::string_view text,
                   const std::function<void(std::string_view, Part)>& take) const {
  scan_any(text, take);
}

bool Pattern::matches(char32_t code) const {
  const std::string text = utf8_of(code);
  return code != Character::stray &&
         pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                     0, PCRE2_NO_UTF_CHECK, matcher_of_thread().found.get(), nullptr) >= 0;
}

bool Pattern::separates(char32_t left, char32_t right) const {
  // In each familiar pattern a space can only lead a piece or follow white space, and a run of
  // letters or digits takes no white space or punctuation after it, but for an apostrophe.
  const bool ends_word = (is_letter(left) || is_number(left)) &&
                         (is_white_space(right) || (is_punctuation(right) && right != '\''));
  const bool begins_spaces = right == ' ' && !is_white_space(left);
  if (!is_familiar_ || (!ends_word && !begins_spaces)) {
    return false;
  }
  // A letter may be too new for PCRE2.
  int pieces = 0;
  split(utf8_of(left) + utf8_of(right), [&pieces](std::string_view /*piece*/) { ++pieces; });
  return pieces == 2;
}

}  // namespace trainer::data::tokenizing
