#include "rows/examples.h"

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "files/corpus.h"
#include "rows/row_index.h"

namespace trainer::data {
namespace {

struct Documents {
  Shards shards;
  std::string name;
  std::string subject;
  RowRules rules;
  std::string digest;
  int64_t tokens = 0;
};

/// Fewer tokens are indexed in a few hundredths of a second, so their index is not cached.
constexpr int64_t least_tokens_for_caching = 4 << 20;

void add_lengths(const Shard& shard, int64_t limit, ExampleLengths& lengths) {
  for (int64_t index = 0; shard.has_examples() && index < shard.documents(); ++index) {
    const Shard::Document document = shard.document(index);
    if (!document.is_example) {
      continue;
    }
    const int64_t length = document.size - 1;
    ++lengths.examples;
    lengths.tokens += document.size;
    lengths.longest = std::max(lengths.longest, length);
    if (length <= limit) {
      lengths.longest_within = std::max(lengths.longest_within, length);
    } else if (lengths.overlong++ == 0) {
      lengths.first_overlong = lengths.examples;
      lengths.first_overlong_length = length;
    }
  }
}

ExampleLengths lengths_of(const Documents& all, int64_t limit) {
  const CacheKey key{std::format("lengths {} {}", limit, all.subject), all.digest,
                     all.tokens >= least_tokens_for_caching};
  const std::vector<Blob> blobs = all.rules.cache->get(key, [&](const Emit& emit) {
    ExampleLengths lengths;
    for (const auto& shard : all.shards) {
      add_lengths(*shard, limit, lengths);
    }
    const auto bytes = std::bit_cast<std::array<char, sizeof lengths>>(lengths);
    emit(with_block_checksums({bytes.begin(), bytes.end()}));
  });
  return blobs.front().element<ExampleLengths>(0, 0);
}

/// One for each shard.
std::vector<Blob> indexes_of(const Documents& all, int64_t begin, int64_t end, Use use,
                             const ExampleLimit& limit) {
  const RowRules& rules = all.rules;
  const CacheKey key{std::format("rows {} {} {} {} {} {}", rules.length, limit.length,
                                 limit.overlong == Overlong::drop, rules.packing,
                                 use == Use::training, all.subject),
                     std::format("{} {} {}", all.digest, begin, end),
                     all.tokens >= least_tokens_for_caching};
  return rules.cache->get(key, [&](const Emit& emit) {
    for (int64_t before = 0; const auto& shard : all.shards) {
      const auto within = [&](int64_t token) {
        return std::clamp<int64_t>(token - before, 0, shard->size());
      };
      emit(RowIndex::build(*shard, within(begin), within(end), rules, limit));
      before += shard->size();
    }
  });
}

class ExampleRows final : public Samples {
 public:
  ExampleRows(std::shared_ptr<const Documents> all, int64_t begin, int64_t end, Use use,
              const ExampleLimit& limit)
      : all_(std::move(all)), begin_(begin), end_(end), limit_(limit) {
    for (Blob& blob : indexes_of(*all_, begin, end, use, limit)) {
      const RowIndex::Counts counts = indexes_.emplace_back(std::move(blob)).counts();
      first_rows_.push_back(std::exchange(totals_.rows, totals_.rows + counts.rows));
      totals_.documents += counts.documents;
      totals_.inputs += counts.inputs;
      totals_.targets += counts.targets;
      totals_.overlong += counts.overlong;
      totals_.cut += counts.cut;
      totals_.dropped += counts.dropped;
      totals_.left_out += counts.left_out;
    }
    report_losses();
  }

  int64_t size() const override { return totals_.rows; }

  void read(int64_t index, uint64_t /*shift*/, const Row& row) const override {
    const Shard& shard = *all_->shards[shard_of(index)];
    const RowRules& rules = all_->rules;
    size_t used = 0;
    for (const auto& [first, size] : pieces_of(index)) {
      const int64_t inputs = size - 1;
      read_checked(shard, first, row.tokens.subspan(used, inputs), rules.vocab_size);
      read_checked(shard, first + 1, row.targets.subspan(used, inputs), rules.vocab_size);
      shard.read_weights(first + 1, row.weights.subspan(used, inputs));
      mark_document(row, used, used + inputs);
      used += inputs;
    }
    pad(row, used);
  }

  std::optional<int64_t> tokens_in(int64_t index) const override {
    int64_t tokens = 0;
    for (const RowIndex::Piece& piece : pieces_of(index)) {
      tokens += piece.size - 1;
    }
    return tokens;
  }

  std::string fingerprint() const override {
    return std::format("{}:examples {}-{}{}", all_->digest, begin_, end_,
                       totals_.dropped > 0 ? std::format(" less {}", totals_.dropped) : "");
  }

  std::string contents() const override {
    return std::format("{} examples of {} ({} tokens, {} targets)",
                       totals_.documents - totals_.left_out - totals_.dropped, all_->name,
                       totals_.inputs, totals_.targets);
  }

 private:
  size_t shard_of(int64_t index) const {
    return std::ranges::upper_bound(first_rows_, index) - first_rows_.begin() - 1;
  }

  std::vector<RowIndex::Piece> pieces_of(int64_t index) const {
    const size_t number = shard_of(index);
    return indexes_[number].pieces_of(index - first_rows_[number], *all_->shards[number],
                                      limit_.length);
  }

  void report_losses() const {
    if (totals_.documents == 0) {
      throw Refusal(
          all_->name +
          " has too few examples for a validation set; give more, or set data.eval_fraction to 0");
    }
    if (totals_.overlong > 0 && limit_.overlong == Overlong::refuse) {
      const ExampleLengths lengths = lengths_of(*all_, limit_.length);
      refuse_overlong(lengths, limit_, all_->name,
                      all_->rules.locate_overlong
                          ? all_->rules.locate_overlong(limit_.length)
                          : std::format("example {}", lengths.first_overlong));
    }
    const std::string name = (begin_ > 0 ? "the validation split at the end of " : "") + all_->name;
    const auto of_all = [&](int64_t count) {
      return std::format("{} of {} examples", count, totals_.documents);
    };
    const std::string length = std::format("data.sequence_length ({})", limit_.length);
    if (totals_.rows == 0) {
      throw Refusal(
          std::format("there is no target in {}: {} have no {}answer within {}; raise that, or {}",
                      name, of_all(totals_.documents), totals_.dropped > 0 ? "whole " : "", length,
                      begin_ > 0 ? "change data.eval_fraction" : "add answers"));
    }
    if (totals_.left_out > 0) {
      log::warning(std::format("{}: {} have no answer within {}, and are left out", name,
                               of_all(totals_.left_out), length));
    }
    if (totals_.dropped > 0) {
      log::warning(std::format("{}: {} are longer than {}, and are left out", name,
                               of_all(totals_.dropped), length));
    }
    if (totals_.cut > 0) {
      log::warning(std::format("{}: {} are longer than {}, and lose their ends", name,
                               of_all(totals_.cut), length));
    }
  }

  std::shared_ptr<const Documents> all_;
  int64_t begin_;
  int64_t end_;
  ExampleLimit limit_;
  std::vector<RowIndex> indexes_;
  std::vector<int64_t> first_rows_;
  RowIndex::Counts totals_;
};

class Examples final : public Collection {
 public:
  explicit Examples(Documents all) : all_(std::make_shared<Documents>(std::move(all))) {}

  int64_t size() const override { return all_->tokens; }
  int64_t tokens() const override { return all_->tokens; }

  std::unique_ptr<Samples> samples(int64_t begin, int64_t end, Use use,
                                   const ExampleLimit& limit) const override {
    return std::make_unique<ExampleRows>(all_, begin, end, use, limit);
  }

  std::optional<int64_t> start_of_last_examples(int64_t parts) const override {
    int64_t documents = 0;
    for (const auto& shard : all_->shards) {
      documents += shard->documents();
    }
    int64_t index = documents * (parts - 1) / parts;
    for (int64_t before = 0; const auto& shard : all_->shards) {
      if (index < shard->documents()) {
        return before + shard->document(index).first;
      }
      index -= shard->documents();
      before += shard->size();
    }
    return std::nullopt;
  }

  ExampleLengths measure_examples(int64_t limit) const override { return lengths_of(*all_, limit); }

 private:
  std::shared_ptr<const Documents> all_;
};

}  // namespace

void refuse_overlong(const ExampleLengths& lengths, const ExampleLimit& limit,
                     const std::string& name, const std::string& first) {
  const std::string remedy =
      lengths.longest <= limit.context_length
          ? std::format("Raise data.sequence_length to {}", lengths.longest)
          : std::format("The model's context is {} tokens, so shorten them", limit.context_length);
  throw Refusal(std::format(
      "{} of {} examples in {} {} longer than data.sequence_length ({}). The first is {}, which "
      "needs {} tokens{}. {}; or set data.overlong=drop to leave such examples out, or "
      "data.overlong=cut to train on their beginnings",
      lengths.overlong, lengths.examples, name, lengths.overlong == 1 ? "is" : "are", limit.length,
      first, lengths.first_overlong_length,
      lengths.longest > lengths.first_overlong_length
          ? std::format(", and the longest needs {}", lengths.longest)
          : "",
      remedy));
}

std::unique_ptr<Collection> examples_of(Shards shards, std::string name, std::string subject,
                                        const RowRules& rules) {
  const Corpus corpus({shards.begin(), shards.end()}, rules.vocab_size, true);
  return std::make_unique<Examples>(Documents{std::move(shards), std::move(name),
                                              std::move(subject), rules, corpus.digest(),
                                              corpus.size()});
}

}  // namespace trainer::data
