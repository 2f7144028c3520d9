#include "vocabulary/word_counter.h"

#include "conversation.h"

namespace trainer::data {

WordCounter::WordCounter(std::string_view pattern, std::span<const std::string> special_tokens)
    : pattern_(pattern) {
  for (const std::string& token : special_tokens) {
    special_tokens_.add({.content = token});
  }
}

WordCounts WordCounter::take_counts() {
  WordCounts all;
  for (; !idle_counts_.empty(); idle_counts_.pop_front()) {
    all.merge(idle_counts_.front());
    for (const auto& [word, count] : idle_counts_.front()) {
      all[word] += count;
    }
  }
  return all;
}

void WordCounter::append(std::string_view text, Place /*place*/,
                         std::vector<TokenId>& /*tokens*/) const {
  // Each merge reads the whole of its words, so a long run of letters is taken in parts.
  constexpr size_t longest_word = 256;
  std::list<WordCounts> mine;
  if (const std::scoped_lock lock(mutex_); !idle_counts_.empty()) {
    mine.splice(mine.end(), idle_counts_, idle_counts_.begin());
  }
  WordCounts& counts = mine.empty() ? mine.emplace_back() : mine.front();
  const auto count = [&](std::string_view piece) {
    for (size_t first = 0; first < piece.size(); first += longest_word) {
      const std::string_view word = piece.substr(first, longest_word);
      const auto found = counts.find(word);
      ++(found != counts.end() ? found->second : counts[std::string(word)]);
    }
  };
  std::vector<TokenId> ignored;
  special_tokens_.split(text, tokenizing::Lead::first, ignored,
                        [&](std::string_view part, auto /*lead*/) { pattern_.split(part, count); });
  const std::scoped_lock lock(mutex_);
  idle_counts_.splice(idle_counts_.begin(), mine);
}

size_t WordCounter::last_cut(std::string_view text) const {
  return tokenizing::last_boundary(text, [&](tokenizing::Neighbours neighbours) {
    return !special_tokens_.may_touch(neighbours) &&
           pattern_.separates(neighbours.left, neighbours.right);
  });
}

std::vector<TokenId> WordCounter::document(std::string_view text, bool /*opens*/,
                                           bool /*closes*/) const {
  std::vector<TokenId> none;
  append(text, Place::start, none);
  return none;
}

Example WordCounter::completion(std::string_view prompt, std::string_view completion) const {
  return {document(std::string(prompt).append(completion), true, true)};
}

Example WordCounter::conversation(Conversation chat, KeyNames& unused) const {
  return {chat_prompt(std::move(chat), unused)};
}

// Every text of the messages counts, their roles and tool calls too.
std::vector<TokenId> WordCounter::chat_prompt(Conversation chat, KeyNames& /*unused*/) const {
  for (std::vector values{&chat.messages}; !values.empty();) {
    nlohmann::ordered_json& value = *values.back();
    values.pop_back();
    if (value.is_string()) {
      document(value.get_ref<const std::string&>(), true, true);
    } else if (value.is_structured()) {
      for (nlohmann::ordered_json& part : value) {
        values.push_back(&part);
      }
    }
  }
  return {};
}

}  // namespace trainer::data
