#include "encoding.h"

#include <algorithm>

namespace trainer::data::tokenizing {

std::string_view without_final(std::string_view text, std::string_view ending) {
  const std::string_view trimmed = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return trimmed.ends_with(ending) ? trimmed.substr(0, trimmed.size() - ending.size()) : text;
}

TokenCounter::Count TokenCounter::at(size_t offset, std::string_view unsaid) {
  const auto tokens_up_to = [this](size_t end, std::string_view more) {
    std::vector<TokenId> tokens;
    encoding_.append(std::string(text_.substr(cut_, end - cut_)).append(more),
                     cut_ == 0 ? Place::start : Place::after_cut, tokens);
    return tokens;
  };
  const size_t cut = cut_ + encoding_.last_cut(text_.substr(cut_, offset - cut_));
  tokens_before_cut_ = std::min(tokens_before_cut_ + tokens_up_to(cut, {}).size(), tokens_.size());
  cut_ = cut;

  const std::vector<TokenId> alone = tokens_up_to(offset, unsaid);
  const auto differing = std::ranges::mismatch(alone, tokens_.subspan(tokens_before_cut_)).in1;
  const size_t before = tokens_before_cut_ + (differing - alone.begin());
  return {before, std::min(differing == alone.end() ? before : before + 1, tokens_.size())};
}

}  // namespace trainer::data::tokenizing
