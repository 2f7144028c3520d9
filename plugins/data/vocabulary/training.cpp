#include "vocabulary/training.h"

#include <unistd.h>

#include <algorithm>
#include <format>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/staged_output.h>
#include <trainer/sdk/io/text.h>

#include "encoding.h"
#include "jinja/syntax.h"
#include "jinja/text.h"
#include "pipeline/vocabulary.h"
#include "records/values.h"
#include "text/tokenize.h"
#include "vocabulary/word_counter.h"

namespace trainer::data {
namespace {

/// It keeps digits apart, and llama.cpp knows it.
constexpr std::string_view word_pattern = tokenizing::Pattern::qwen2;
constexpr const char* end_of_text = "<|endoftext|>";
constexpr const char* chatml =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

std::vector<std::string> special_tokens_for(const TokenizerTrainer::Request& request) {
  std::vector<std::string> tokens{end_of_text};
  if (request.chat_template.empty()) {
    tokens.insert(tokens.end(), {"<|im_start|>", "<|im_end|>"});
  }
  for (const std::string& token : request.special_tokens) {
    if (sdk::find_invalid_utf8(token) || token.empty() || tokenizing::only_character(token) ||
        token.size() > tokenizing::longest_added_token) {
      throw Refusal(
          std::format("a special token is UTF-8 of two characters up to {} bytes, unlike {}",
                      tokenizing::longest_added_token, in_quotes(token)));
    }
    if (std::ranges::count(tokens, token) == 0) {
      tokens.push_back(token);
    }
  }
  return tokens;
}

std::string template_in(const std::filesystem::path& file) try {
  const std::string text = tokenizing::read_tokenizer_file(file);
  tokenizing::jinja::parse(text);
  return text;
} catch (const tokenizing::jinja::Fault& fault) {
  throw Refusal(std::format("{} is no chat template: {}", file.string(), fault.what()));
} catch (const sdk::FileError& error) {
  throw Refusal(error.what());
}

nlohmann::json describe(std::span<const std::string> special_tokens, const LearnedMerges& learned) {
  using nlohmann::json;
  json vocabulary = json::object();
  json added = json::array();
  for (const std::string& token : special_tokens) {
    added.push_back({{"id", vocabulary.size()},
                     {"content", token},
                     {"special", true},
                     {"single_word", false},
                     {"lstrip", false},
                     {"rstrip", false},
                     {"normalized", false}});
    vocabulary.emplace(token, vocabulary.size());
  }
  std::vector<std::string> spellings;
  for (const std::string& token : learned.tokens) {
    tokenizing::spell_bytes(token, spellings.emplace_back());
    if (!vocabulary.emplace(spellings.back(), vocabulary.size()).second) {
      throw Refusal(
          std::format("the special token {} is spelled like a learned one; choose another",
                      in_quotes(spellings.back())));
    }
  }
  json merges = json::array();
  for (const auto& [left, right] : learned.merges) {
    merges.push_back(json::array({spellings[left], spellings[right]}));
  }
  const json bytes{{"type", "ByteLevel"},
                   {"add_prefix_space", false},
                   {"trim_offsets", false},
                   {"use_regex", false}};
  const json split{{"type", "Split"},
                   {"pattern", {{"Regex", word_pattern}}},
                   {"behavior", "Isolated"},
                   {"invert", false}};
  return {{"version", "1.0"},
          {"added_tokens", std::move(added)},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}}},
          {"decoder", bytes},
          {"model",
           {{"type", "BPE"}, {"vocab", std::move(vocabulary)}, {"merges", std::move(merges)}}}};
}

}  // namespace

TokenizerTrainer::Totals train_tokenizer(const Selection& selection, const Options& options,
                                         const TokenizerTrainer::Request& request) {
  constexpr int64_t byte_values = 256;
  const std::vector<std::string> special_tokens = special_tokens_for(request);
  const int64_t wanted = request.vocab_size - std::ssize(special_tokens);
  if (wanted < byte_values) {
    throw Refusal(std::format("the bytes and the special tokens need a --vocab-size of {} or more",
                              byte_values + special_tokens.size()));
  }
  const std::string chat_template =
      request.chat_template.empty() ? chatml : template_in(request.chat_template);
  const SelectedFiles selected = select_files(selection);
  check_formats(selected.files);
  if (!is_raw(selected.files.front().format)) {
    throw Refusal(selected.files.front().path.string() + " holds tokens; name files of text");
  }
  const std::filesystem::path folder = weakly_canonical(request.folder);
  ::rmdir(folder.c_str());  // An empty one may have been made for it.
  sdk::StagedOutput output(folder);
  if (!selected.left_out.empty()) {
    log::warning("not all files are learned from:" + describe_left_out(selected.left_out));
  }

  WordCounter counter(word_pattern, special_tokens);
  tokenize(selected.files, RecordEncoder(options, counter), 0, false, [](auto&, auto&) {});
  WordCounts words = counter.take_counts();
  TokenizerTrainer::Totals totals;
  for (const auto& [word, count] : words) {
    totals.bytes += count * std::ssize(word);
  }
  if (totals.bytes == 0) {
    throw Refusal("there is no text in " + name_of_files(selected.files));
  }
  const LearnedMerges learned = learn_merges(std::move(words), wanted);
  totals.vocab_size = std::ssize(special_tokens) + std::ssize(learned.tokens);
  if (totals.vocab_size < request.vocab_size) {
    log::warning(std::format("the text repeats too little for {} tokens, and gives only {}",
                             request.vocab_size, totals.vocab_size));
  }

  const nlohmann::json settings{{"tokenizer_class", "PreTrainedTokenizerFast"},
                                {"eos_token", end_of_text},
                                {"clean_up_tokenization_spaces", false}};
  sdk::create_folders(output.path());
  sdk::write_file(output.path() / "tokenizer.json",
                  describe(special_tokens, learned).dump() + '\n');
  sdk::write_file(output.path() / "tokenizer_config.json", settings.dump(2) + '\n');
  sdk::write_file(output.path() / "chat_template.jinja", chat_template);
  output.commit();
  return totals;
}

}  // namespace trainer::data
