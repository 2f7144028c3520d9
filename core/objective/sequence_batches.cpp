#include "objective/sequence_batches.h"

#include <algorithm>
#include <format>
#include <functional>
#include <numeric>

#include <ATen/ceil_div.h>

#include "network/network.h"

namespace trainer {
namespace {

class SequenceList final : public Dataset {
 public:
  explicit SequenceList(std::span<const TokenSequence> sequences) : sequences_(sequences) {}

  std::optional<int64_t> rows() const override { return std::ssize(sequences_); }
  std::string fingerprint() const override { return ""; }
  std::string summary() const override { return "the objective's sequences"; }
  bool is_uneven() const override { return true; }

  void read(int64_t number, const Row& row) const override {
    const auto& [tokens, weights] = sequences_[number];
    const int64_t inputs = sequences_[number].inputs();
    if (inputs > std::ssize(row.tokens) || weights.size() != tokens.size()) {
      throw Error(
          std::format("the objective has made a sequence of {} tokens and {} weights, "
                      "where data.sequence_length is {}",
                      tokens.size(), weights.size(), row.tokens.size()));
    }
    sequences_[number].write_to(row);
  }

 private:
  std::span<const TokenSequence> sequences_;
};

LocalBatch lay_out_bundles(const Assembly& assembly, const Dataset& data, int64_t first,
                           std::span<const int64_t> bundles, const BatchLayout& layout) {
  const BatchReader reader = assembly.reader_of(data, layout.micro_batch_size * layout.together);
  const auto all_allow = [&](bool (ModelGraph::*allows)() const) {
    return std::ranges::all_of(layout.graphs, allows);
  };
  LocalBatch batch;
  if (assembly.joined_reader_of(data, 1) && all_allow(&ModelGraph::allows_joined_sequences)) {
    JoinedReader::Setup setup = assembly.joining();
    setup.wants_few_shapes = false;
    setup.shares_prefixes = all_allow(&ModelGraph::allows_shared_prefixes);
    batch = JoinedReader(reader, setup).read_bundles(first, bundles, layout.step);
  } else {
    const int64_t count = std::reduce(bundles.begin(), bundles.end());
    const int64_t share =
        layout.together * at::ceil_div<int64_t>(std::max<int64_t>(1, count / layout.together),
                                                assembly.mesh().data_parallel_size());
    const int64_t before = share * assembly.mesh().data_parallel_rank();
    batch = reader.read(first + before, std::clamp<int64_t>(count - before, 0, share), layout.step,
                        share);
  }
  batch.shape.clear();  // An objective's work on the host cannot be recorded.
  return batch;
}

}  // namespace

LocalBatch lay_out_rows(const Assembly& assembly, const Dataset& data, int64_t first, int64_t count,
                        const BatchLayout& layout) {
  return lay_out_bundles(assembly, data, first, std::vector<int64_t>(count, 1), layout);
}

LocalBatch lay_out_sequences(const Assembly& assembly, std::span<const TokenSequence> sequences,
                             const BatchLayout& layout) {
  const int64_t together = layout.together;
  if (std::ssize(sequences) % together != 0) {
    throw Error(std::format("the objective has made {} sequences, and keeps {} together",
                            sequences.size(), together));
  }
  const auto tokens_in = [](std::span<const TokenSequence> some) {
    return std::transform_reduce(some.begin(), some.end(), int64_t{0}, std::plus(),
                                 std::mem_fn(&TokenSequence::inputs));
  };
  // Larger bundles would leave some workers idle.
  const int64_t most = std::min(layout.micro_batch_size * together * assembly.sequence_length(),
                                tokens_in(sequences) / assembly.mesh().data_parallel_size());
  std::vector<int64_t> bundles;
  for (int64_t first = 0; first < std::ssize(sequences); first += together) {
    const int64_t last = bundles.empty() ? 0 : bundles.back();
    if (last > 0 && std::ranges::equal(sequences[first].prompt(), sequences[first - 1].prompt()) &&
        tokens_in(sequences.subspan(first - last, last + together)) <= most) {
      bundles.back() += together;
    } else {
      bundles.push_back(together);
    }
  }
  return lay_out_bundles(assembly, SequenceList(sequences), 0, bundles, layout);
}

}  // namespace trainer
