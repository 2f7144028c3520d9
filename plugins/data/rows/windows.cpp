#include "rows/windows.h"

#include <algorithm>
#include <format>
#include <utility>
#include <vector>

#include <trainer/api/error.h>

namespace trainer::data {
namespace {

struct Stream {
  Corpus corpus;
  std::string name;
  RowRules rules;
  std::string digest;
};

class Windows final : public Samples {
 public:
  Windows(std::shared_ptr<const Stream> stream, int64_t begin, int64_t end, int64_t rows,
          bool are_padded)
      : stream_(std::move(stream)),
        begin_(begin),
        end_(end),
        rows_(rows),
        are_padded_(are_padded) {}

  int64_t size() const override { return rows_; }

  int64_t size_for_subsets() const override {
    return std::max<int64_t>(1, (end_ - begin_ - 1) / stream_->rules.length);
  }

  /// Stored runs depend on where this cuts.
  void read(int64_t index, uint64_t shift, const Row& row) const override {
    const int64_t length = stream_->rules.length;
    int64_t first = begin_ + (index * length);
    if (shift != 0) {
      first = std::min(first + static_cast<int64_t>(shift % length), end_ - 1 - length);
    }
    const int64_t used = std::min(length, end_ - 1 - first);
    std::vector<int64_t> tokens(used + 1);
    std::vector<int64_t> starts;
    stream_->corpus.read(first, tokens, stream_->rules.packing ? &starts : nullptr);
    std::copy_n(tokens.begin(), used, row.tokens.begin());
    std::copy_n(tokens.begin() + 1, used, row.targets.begin());
    std::fill_n(row.weights.begin(), used, 1.0F);
    int64_t begin = 0;
    for (const int64_t start : starts) {
      if (start > begin && start <= used) {
        mark_document(row, std::exchange(begin, start), start);
        row.weights[start - 1] = 0;  // Nothing in one document tells the next one's first token.
      }
    }
    mark_document(row, begin, used);
    pad(row, used);
  }

  std::optional<int64_t> common_length() const override {
    const int64_t length = stream_->rules.length;
    return rows_ * length < end_ - begin_ ? std::optional(length) : std::nullopt;
  }

  std::string fingerprint() const override {
    return std::format("{}:{}-{}", stream_->digest, begin_, end_);
  }

  bool is_uneven() const override { return stream_->rules.packing || are_padded_; }

  std::string contents() const override {
    return std::format("{} tokens of {}", end_ - begin_, stream_->name);
  }

 private:
  std::shared_ptr<const Stream> stream_;
  int64_t begin_;
  int64_t end_;
  int64_t rows_;
  /// The sequences are longer than the windows, for the sake of some long example.
  bool are_padded_;
};

class WindowedTokens final : public Collection {
 public:
  explicit WindowedTokens(Stream stream) : stream_(std::make_shared<Stream>(std::move(stream))) {
    if (stream_->corpus.size() == 0) {
      throw Refusal("there is no text in " + stream_->name);
    }
  }

  int64_t size() const override { return stream_->corpus.size(); }
  int64_t tokens() const override { return size(); }

  std::unique_ptr<Samples> samples(int64_t begin, int64_t end, Use use,
                                   const ExampleLimit& limit) const override {
    const int64_t length = stream_->rules.length;
    const int64_t count = end - begin;
    if (use == Use::training && count <= length) {
      throw Refusal(std::format(
          "too little text in {}: {} tokens to train on{}, and one sequence needs {}; give more "
          "text, or a smaller data.sequence_length",
          stream_->name, count,
          count < size() ? std::format(" after holding out {} for validation", size() - count) : "",
          length + 1));
    }
    if (count < 2) {
      throw Refusal(std::format(
          "too little text in {}: evaluation needs 2 tokens and has {}; give more text{}",
          stream_->name, count, begin > 0 ? ", or set data.eval_fraction higher or to 0" : ""));
    }
    const int64_t rows = use == Use::training ? (count - 1) / length : ((count - 2) / length) + 1;
    return std::make_unique<Windows>(stream_, begin, end, rows, limit.length > length);
  }

 private:
  std::shared_ptr<const Stream> stream_;
};

}  // namespace

std::unique_ptr<Collection> windows_of(TokenFiles files, std::string name, const RowRules& rules) {
  for (const auto& file : files) {
    if (rules.packing && !file->knows_documents()) {
      throw Refusal(std::format(
          "data.packing needs the token that ends the documents of {}; name their data.tokenizer",
          file->name()));
    }
  }
  Corpus corpus(std::move(files), rules.vocab_size, rules.packing);
  std::string digest = corpus.digest();
  if (corpus.is_sampled() && rules.digest_of_files) {
    digest += rules.digest_of_files();
  }
  return std::make_unique<WindowedTokens>(
      Stream{std::move(corpus), std::move(name), rules, std::move(digest)});
}

}  // namespace trainer::data
