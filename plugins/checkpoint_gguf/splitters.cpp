#include "splitters.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include <trainer/sdk/io/json.h>

namespace trainer::gguf {
namespace {

using nlohmann::json;
using sdk::member;

/// The steps of a normalizer or a pre-tokenizer, out of any sequences.
void add_steps(const json& step, std::vector<json>& steps) {
  if (member(step, "type") == "Sequence") {
    for (const char* key : {"normalizers", "pretokenizers"}) {
      for (const json& inner : member(step, key)) {
        add_steps(inner, steps);
      }
    }
  } else if (!step.is_null()) {
    steps.push_back(step);
  }
}

std::vector<json> steps_of(const json& definition) {
  std::vector<json> steps;
  add_steps(member(definition, "normalizer"), steps);
  add_steps(member(definition, "pre_tokenizer"), steps);
  return steps;
}

/// A step as a line of `splitters`. Line ends are escaped, as most files have them.
std::string line_for(const json& step) {
  const json& type = member(step, "type");
  const json& behavior = member(step, "behavior");
  // llama.cpp has no normalizers, and NFC changes only text that is seldom met.
  if (type == "NFC") {
    return "";
  }
  if (type == "ByteLevel" && member(step, "add_prefix_space") != true) {
    return member(step, "use_regex") == false ? "" : "ByteLevel\n";
  }
  if (type == "Digits") {
    return member(step, "individual_digits") == true ? "each digit\n" : "digits\n";
  }
  if (type == "Punctuation" && behavior == "Contiguous") {
    return "punctuation\n";
  }
  const json& pattern = member(member(step, "pattern"), "Regex");
  if (type != "Split" || !pattern.is_string() ||
      (behavior != "Isolated" && (behavior != "Removed" || member(step, "invert") != true))) {
    return "another\n";
  }
  std::string line;
  for (const char letter : pattern.get<std::string>()) {
    line += letter == '\r' ? R"(\r)" : letter == '\n' ? R"(\n)" : std::string{letter};
  }
  return line + '\n';
}

struct Splitter {
  const char* name;
  std::string steps;
};

std::vector<Splitter> splitters() {
  const std::string contraction = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string before_word = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)" + std::string("\n");
  const auto words = [&](const char* digits) {
    return contraction + '|' + before_word + R"(\p{L}+|)" + digits +
           R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;
  };
  const auto words_by_case = [&](const std::string& ending, const char* digits) {
    return before_word + upper + '*' + lower + '+' + ending + '|' + before_word + upper + '+' +
           lower + '*' + ending + '|' + digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  return {
      {"gpt-2", "ByteLevel\n"},
      {"smollm", "each digit\nByteLevel\n"},
      {"falcon", "punctuation\nByteLevel\ndigits\n[0-9][0-9][0-9]\n"},
      {"llama-bpe", words(R"(\p{N}{1,3})")},
      {"qwen2", words(R"(\p{N})")},
      {"qwen35", contraction + '|' + before_word +
                     R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces},
      {"tekken", words_by_case("", R"(\p{N})")},
      {"gpt-4o", words_by_case(contraction + '?', R"(\p{N}{1,3})")},
      {"deepseek-v3",
       "\\p{N}{1,3}\n[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+\n"
       R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
       R"(| ?[\p{P}\p{S}]+[\r\n]*)" +
           spaces},
  };
}

}  // namespace

const char* name_of_splitter(const json& definition) {
  std::string steps;
  for (const json& step : steps_of(definition)) {
    steps += line_for(step);
  }
  for (const auto& [name, its_steps] : splitters()) {
    if (steps == its_steps) {
      // Under Llama 3's name, a word that is a token is never taken apart.
      const bool follows_merges = member(member(definition, "model"), "ignore_merges") != true;
      return name == std::string_view("llama-bpe") && follows_merges ? "dbrx" : name;
    }
  }
  return nullptr;
}

std::optional<bool> puts_space_first(const json& definition) {
  const json mark = "\u2581";
  const json space{{"String", " "}};
  bool marks_spaces = false;
  bool prepends = false;
  for (const json& step : steps_of(definition)) {
    const json& type = member(step, "type");
    if (type == "Prepend" && member(step, "prepend") == mark) {
      prepends = true;
    } else if (type == "Replace" && member(step, "pattern") == space &&
               member(step, "content") == mark) {
      marks_spaces = true;
    } else if (type == "Metaspace" && member(step, "replacement") == mark &&
               member(step, "split") == false) {
      marks_spaces = true;
      prepends = prepends || member(step, "prepend_scheme") != "never";
    } else if (type != "Split" || member(step, "pattern") != space || !marks_spaces) {
      return std::nullopt;  // Gemma splits at spaces once there are none.
    }
  }
  return marks_spaces ? std::optional(prepends) : std::nullopt;
}

}  // namespace trainer::gguf
