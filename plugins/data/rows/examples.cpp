#include "rows/examples.h"

#include <algorithm>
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

/// One for each shard.
std::vector<Blob> indexes_of(const Documents& all, int64_t begin, int64_t end, Use use) {
  // Fewer tokens are indexed in a few hundredths of a second, so their index is not cached.
  constexpr int64_t least_stored = 4 << 20;
  const RowRules& rules = all.rules;
  const CacheKey key{std::format("rows {} {} {} {}", rules.length, rules.packing,
                                 use == Use::training, all.subject),
                     std::format("{} {} {}", all.digest, begin, end), all.tokens >= least_stored};
  return rules.cache->get(key, [&](const Emit& emit) {
    for (int64_t before = 0; const auto& shard : all.shards) {
      const auto within = [&](int64_t token) {
        return std::clamp<int64_t>(token - before, 0, shard->size());
      };
      emit(RowIndex::build(*shard, within(begin), within(end), rules));
      before += shard->size();
    }
  });
}

class ExampleRows final : public Samples {
 public:
  ExampleRows(std::shared_ptr<const Documents> all, int64_t begin, int64_t end, Use use)
      : all_(std::move(all)), begin_(begin), end_(end) {
    for (Blob& blob : indexes_of(*all_, begin, end, use)) {
      const RowIndex::Counts counts = indexes_.emplace_back(std::move(blob)).counts();
      first_rows_.push_back(std::exchange(totals_.rows, totals_.rows + counts.rows));
      totals_.documents += counts.documents;
      totals_.inputs += counts.inputs;
      totals_.targets += counts.targets;
      totals_.cut += counts.cut;
      totals_.left_out += counts.left_out;
    }
    report_losses();
  }

  int64_t size() const override { return totals_.rows; }

  void read(int64_t index, uint64_t /*shift*/, const Row& row) const override {
    const auto number = std::ranges::upper_bound(first_rows_, index) - first_rows_.begin() - 1;
    const Shard& shard = *all_->shards[number];
    const RowRules& rules = all_->rules;
    size_t used = 0;
    for (const auto& [first, size] :
         indexes_[number].pieces_of(index - first_rows_[number], shard, rules.length)) {
      const int64_t inputs = size - 1;
      read_checked(shard, first, row.tokens.subspan(used, inputs), rules.vocab_size);
      read_checked(shard, first + 1, row.targets.subspan(used, inputs), rules.vocab_size);
      shard.read_weights(first + 1, row.weights.subspan(used, inputs));
      mark_document(row, used, used + inputs);
      used += inputs;
    }
    pad(row, used);
  }

  std::string fingerprint() const override {
    return std::format("{}:examples {}-{}", all_->digest, begin_, end_);
  }

  std::string contents() const override {
    const int64_t padding = 100 - (100 * totals_.inputs / (totals_.rows * all_->rules.length));
    return std::format("{} examples of {} ({} targets; {}% padding{})",
                       totals_.documents - totals_.left_out, all_->name, totals_.targets, padding,
                       padding > 30 && !all_->rules.packing ? ", less with data.packing" : "");
  }

 private:
  void report_losses() const {
    if (totals_.documents == 0) {
      throw Refusal(
          all_->name +
          " has too few examples to hold some out; give more, or set data.eval_fraction to 0");
    }
    const std::string name = (begin_ > 0 ? "the held-out end of " : "") + all_->name;
    const auto of_all = [&](int64_t count) {
      return std::format("{} of {} examples", count, totals_.documents);
    };
    const std::string length = std::format("data.sequence_length ({})", all_->rules.length);
    if (totals_.rows == 0) {
      throw Refusal(std::format(
          "there is no target in {}: {} have no answer within {}; lengthen the rows, or {}", name,
          of_all(totals_.left_out), length,
          begin_ > 0 ? "change data.eval_fraction" : "add answers"));
    }
    if (totals_.left_out > 0) {
      log::warning(std::format("{}: {} have no answer within {}, and are left out", name,
                               of_all(totals_.left_out), length));
    }
    if (totals_.cut > 0) {
      log::warning(std::format("{}: {} are longer than {}, and lose their ends", name,
                               of_all(totals_.cut), length));
    }
  }

  std::shared_ptr<const Documents> all_;
  int64_t begin_;
  int64_t end_;
  std::vector<RowIndex> indexes_;
  std::vector<int64_t> first_rows_;
  RowIndex::Counts totals_;
};

class Examples final : public Collection {
 public:
  explicit Examples(Documents all) : all_(std::make_shared<Documents>(std::move(all))) {}

  int64_t size() const override { return all_->tokens; }
  int64_t tokens() const override { return all_->tokens; }

  std::unique_ptr<Samples> samples(int64_t begin, int64_t end, Use use) const override {
    return std::make_unique<ExampleRows>(all_, begin, end, use);
  }

 private:
  std::shared_ptr<const Documents> all_;
};

}  // namespace

std::unique_ptr<Collection> examples_of(Shards shards, std::string name, std::string subject,
                                        const RowRules& rules) {
  const Corpus corpus({shards.begin(), shards.end()}, rules.vocab_size, true);
  return std::make_unique<Examples>(Documents{std::move(shards), std::move(name),
                                              std::move(subject), rules, corpus.digest(),
                                              corpus.size()});
}

}  // namespace trainer::data
