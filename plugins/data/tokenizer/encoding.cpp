#include "encoding.h"

#include <algorithm>

namespace trainer::data::tokenizing {

TokenCounter::Count TokenCounter::at(size_t offset) {
  const auto tokens_up_to = [this](size_t end) {
    std::vector<TokenId> tokens;
    encoding_.append(text_.substr(cut_, end - cut_), cut_ == 0 ? Place::start : Place::after_cut,
                     tokens);
    return tokens;
  };
  const size_t cut = cut_ + encoding_.last_cut(text_.substr(cut_, offset - cut_));
  tokens_before_cut_ = std::min(tokens_before_cut_ + tokens_up_to(cut).size(), tokens_.size());
  cut_ = cut;

  const std::vector<TokenId> alone = tokens_up_to(offset);
  const auto differing = std::ranges::mismatch(alone, tokens_.subspan(tokens_before_cut_)).in1;
  const size_t before = tokens_before_cut_ + (differing - alone.begin());
  return {before, std::min(differing == alone.end() ? before : before + 1, tokens_.size())};
}

}  // namespace trainer::data::tokenizing
