#include "plan/joined_batch.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>
#include <span>
#include <utility>

#include <ATen/ceil_div.h>
#include <c10/util/accumulate.h>

#include <trainer/api/tensor/group.h>

#include "plan/shared_prefixes.h"
#include "plan/transfer.h"

namespace trainer {
namespace {

constexpr int64_t least_unit = 16;

/// Those of a bundle of sequences, or of a micro-batch once it is rounded up.
struct JoinedSizes {
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t documents = 0;
  /// The tokens that have no row of their own, and the rows that stand for them.
  int64_t repeats = 0;
  int64_t shared_rows = 0;
};

/// A micro-batch on its way into the tables.
struct JoinedTokens {
  Tokens all;
  /// Those of this worker's spans.
  Tokens mine;
  JoinedSizes sizes;
  SharedRows shared;
};

/// Memory for one sequence.
class RowBuffer {
 public:
  explicit RowBuffer(size_t length) : numbers_(4 * length), weights_(length) {
    const auto table = [&](size_t index) {
      return std::span(numbers_).subspan(index * length, length);
    };
    row = {table(0), table(1), weights_, table(2), table(3)};
  }

  Row row;

 private:
  std::vector<int64_t> numbers_;
  std::vector<float> weights_;
};

/// Attention is causal, so no loss depends on the tokens after the last target.
size_t tokens_that_count(const Row& row) {
  const auto is_target = [](float weight) { return weight > 0; };
  return row.weights.rend() - std::find_if(row.weights.rbegin(), row.weights.rend(), is_target);
}

bool begins_document(const Row& row, size_t place) {
  return place == 0 || row.segments[place] != row.segments[place - 1];
}

void append(Tokens& tokens, const Row& row, int64_t number, int64_t key) {
  for (size_t place = 0, end = tokens_that_count(row); place < end; ++place) {
    const bool begins = begins_document(row, place);
    tokens.push_back({row.tokens[place], row.targets[place], row.positions[place],
                      (tokens.empty() ? 0 : tokens.back().document) + (begins ? 1 : 0), key, number,
                      static_cast<int64_t>(place), row.segments[place], row.weights[place]});
  }
}

/// Adds documents that have no target, and are no longer than a sequence.
void fill_up(Tokens& tokens, int64_t size, int64_t sequence_length) {
  const int64_t documents = tokens.empty() ? 0 : tokens.back().document;
  for (int64_t added = 0; std::ssize(tokens) < size; ++added) {
    tokens.push_back(
        {.document = documents + 1 + (added / sequence_length), .offset = added % sequence_length});
  }
}

/// The distinct indexes of `count` tokens, among them all that have a target.
std::vector<int64_t> target_rows_of(const Tokens& tokens, int64_t count) {
  std::vector<int64_t> rows(tokens.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_partition(rows, [&](int64_t row) { return tokens[row].weight > 0; });
  rows.resize(count);
  return rows;
}

/// Empty documents follow, up to `count` in all.
std::vector<int32_t> document_starts_of(const Tokens& tokens, int64_t count) {
  std::vector<int32_t> starts(count + 1, static_cast<int32_t>(tokens.size()));
  for (size_t index = tokens.size(); index-- > 0;) {
    starts[tokens[index].document - 1] = static_cast<int32_t>(index);
  }
  return starts;
}

int64_t round_up(int64_t count, int64_t unit) {
  return at::round_up(std::max<int64_t>(count, 1), unit);
}

void add_sizes(const Row& row, JoinedSizes& sizes) {
  const size_t tokens = tokens_that_count(row);
  sizes.tokens += static_cast<int64_t>(tokens);
  for (size_t place = 0; place < tokens; ++place) {
    sizes.targets += row.weights[place] > 0 ? 1 : 0;
    sizes.documents += begins_document(row, place) ? 1 : 0;
  }
}

// A recording serves one set of sizes on all workers, so every micro-batch of every worker is
// rounded up alike. Eight sizes from one power of two to the next add 4% of tokens on average.
JoinedSizes coarse_sizes(const std::vector<MicroBatches>& of_workers,
                         std::span<const JoinedSizes> of_sequences,
                         const JoinedReader::Setup& setup, int64_t sequence_length,
                         int64_t budget) {
  constexpr int64_t sizes_per_octave = 8;
  constexpr uint64_t least_documents = 32;
  JoinedSizes most;
  for (const std::vector<size_t>& indexes : of_workers | std::views::join) {
    for (const auto size : {&JoinedSizes::tokens, &JoinedSizes::targets, &JoinedSizes::documents}) {
      const auto size_of = [&](size_t index) { return of_sequences[index].*size; };
      most.*size = std::max(most.*size, std::transform_reduce(indexes.begin(), indexes.end(),
                                                              int64_t{0}, std::plus(), size_of));
    }
  }
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most.tokens)));
  const int64_t unit = std::max(least_unit, octave / sizes_per_octave);
  const int64_t tokens =
      std::min(budget, round_up(round_up(most.tokens, unit), std::ssize(setup.span_order)));
  const int64_t rows = tokens / setup.context_workers->size();
  const uint64_t with_filling = most.documents + at::ceil_div(tokens, sequence_length);
  return {
      .tokens = tokens,
      .targets =
          std::min(rows, round_up(most.targets, std::max(least_unit, rows / sizes_per_octave))),
      .documents = static_cast<int64_t>(std::bit_ceil(std::max(with_filling, least_documents)))};
}

/// Fills the micro-batch up to its `sizes.tokens`, and takes this worker's spans of it.
void take_my_spans(JoinedTokens& batch, const JoinedReader::Setup& setup, int64_t sequence_length) {
  auto& [all, mine, sizes, shared] = batch;
  fill_up(all, sizes.tokens, sequence_length);
  const int64_t spans_each = std::ssize(setup.span_order) / setup.context_workers->size();
  const int64_t length = sizes.tokens / std::ssize(setup.span_order);
  for (const int64_t span : std::span(setup.span_order)
                                .subspan(setup.context_workers->rank() * spans_each, spans_each)) {
    mine.insert(mine.end(), all.begin() + (span * length), all.begin() + ((span + 1) * length));
  }
}

// Without recordings, rounding only spares the matmuls most of their shapes.
void round_finely(JoinedTokens& batch, const JoinedReader::Setup& setup, int64_t sequence_length,
                  int64_t budget) {
  auto& [all, mine, sizes, shared] = batch;
  const int64_t spans = std::ssize(setup.span_order);
  sizes.tokens = std::min(budget, round_up(round_up(std::ssize(all), least_unit), spans));
  take_my_spans(batch, setup, sequence_length);
  if (setup.shares_prefixes && spans == 1) {
    shared = share_prefixes(all, least_unit);
    sizes.repeats = shared.repeats;
    sizes.shared_rows = shared.rows;
  }
  const int64_t targets =
      std::ranges::count_if(mine, [](const Token& one) { return one.weight > 0; });
  sizes.targets = std::min(std::ssize(mine) - sizes.repeats, round_up(targets, least_unit));
  sizes.documents = all.back().document;
}

/// Hands out consecutive tables of a buffer of bytes. With no buffer it only adds up their sizes.
class TableCursor {
 public:
  explicit TableCursor(at::Tensor bytes) : bytes_(std::move(bytes)) {}

  at::Tensor take(at::ScalarType dtype, at::IntArrayRef sizes) {
    constexpr int64_t alignment = 16;
    const auto size = static_cast<int64_t>(c10::multiply_integers(sizes) * c10::elementSize(dtype));
    const int64_t first = std::exchange(used_, used_ + at::round_up(size, alignment));
    return bytes_.defined() ? bytes_.narrow(0, first, size).view(dtype).view(sizes) : bytes_;
  }
  int64_t used() const { return used_; }

 private:
  at::Tensor bytes_;
  int64_t used_ = 0;
};

/// `cut` has all but its tensors.
Batch take_tables(TableCursor& cursor, const JoinedSizes& sizes, RowCut cut) {
  const int64_t rows = (sizes.tokens / cut.workers->size()) - sizes.repeats;
  cut.first_tokens = cursor.take(at::kLong, {rows});
  cut.positions = cursor.take(at::kLong, {1, sizes.tokens});
  cut.segments = cursor.take(at::kLong, {1, sizes.tokens});
  cut.row_keys = cursor.take(at::kLong, {sizes.tokens});
  cut.segment_starts = cursor.take(at::kInt, {sizes.documents + 1});
  cut.offsets = cursor.take(at::kLong, {sizes.tokens});
  cut.origins = cursor.take(at::kLong, {3, rows + sizes.repeats});
  if (sizes.repeats > 0) {
    cut.row_of_token = cursor.take(at::kLong, {sizes.tokens});
    cut.tokens_by_row = cursor.take(at::kLong, {sizes.tokens});
    cut.shared_rows = sizes.shared_rows;
  }
  return {
      .tokens = cursor.take(at::kLong, {rows, 1}),
      .targets = cursor.take(at::kLong, {rows, 1}),
      .weights = cursor.take(at::kFloat, {rows, 1}),
      .positions = cursor.take(at::kLong, {rows, 1}),
      .row_keys = cursor.take(at::kLong, {rows}),
      .cut = std::make_shared<RowCut>(std::move(cut)),
      .target_rows = sizes.targets < rows ? cursor.take(at::kLong, {sizes.targets}) : at::Tensor()};
}

void fill_tables(const Batch& batch, const JoinedTokens& joined) {
  const auto fill = []<class T>(const at::Tensor& table, const Tokens& tokens, T Token::* field) {
    std::ranges::transform(tokens, table.mutable_data_ptr<T>(), field);
  };
  const auto& [all, mine, sizes, shared] = joined;
  const RowCut& cut = *batch.cut;
  Tokens rows = mine;
  if (sizes.repeats > 0) {
    std::ranges::transform(shared.tokens_by_row, rows.begin(),
                           [&](int64_t token) { return all[token]; });
    rows.resize(rows.size() - sizes.repeats);
    std::ranges::copy(shared.row_of_token, cut.row_of_token.mutable_data_ptr<int64_t>());
    std::ranges::copy(shared.tokens_by_row, cut.tokens_by_row.mutable_data_ptr<int64_t>());
  }
  fill(batch.tokens, rows, &Token::id);
  fill(batch.targets, rows, &Token::target);
  fill(batch.weights, rows, &Token::weight);
  fill(batch.positions, rows, &Token::position);
  fill(batch.row_keys, rows, &Token::key);
  fill(cut.first_tokens, rows, &Token::offset);
  fill(cut.origins[0], mine, &Token::number);
  fill(cut.origins[1], mine, &Token::segment);
  fill(cut.origins[2], mine, &Token::offset);
  fill(cut.positions, all, &Token::position);
  fill(cut.segments, all, &Token::document);
  fill(cut.row_keys, all, &Token::key);
  fill(cut.offsets, all, &Token::offset);
  std::ranges::copy(document_starts_of(all, sizes.documents),
                    cut.segment_starts.mutable_data_ptr<int32_t>());
  if (batch.target_rows.defined()) {
    std::ranges::copy(target_rows_of(rows, sizes.targets),
                      batch.target_rows.mutable_data_ptr<int64_t>());
  }
}

void lay_out(const std::vector<JoinedTokens>& batches, const RowCut& cut, c10::Device device,
             LocalBatch& local) {
  std::vector<std::pair<JoinedSizes, uint64_t>> sizes_and_keys;
  TableCursor measured({});
  for (const auto& [all, mine, sizes, shared] : batches) {
    take_tables(measured, sizes, cut);
    sizes_and_keys.emplace_back(sizes, all.front().key);
    local.shape.insert(local.shape.end(), {sizes.tokens, sizes.targets, sizes.documents});
  }
  local.tables = host_buffer(measured.used(), at::kByte, device);
  local.micro_batches = [sizes_and_keys, cut](const at::Tensor& copy) {
    TableCursor cursor(copy);
    std::vector<Batch> views;
    for (const auto& [sizes, key] : sizes_and_keys) {
      views.push_back(take_tables(cursor, sizes, cut));
      views.back().key = key;
    }
    return views;
  };
  for (size_t index = 0; const Batch& views : local.micro_batches(local.tables)) {
    fill_tables(views, batches[index++]);
  }
}

}  // namespace

LocalBatch JoinedReader::read_bundles(int64_t first, std::span<const int64_t> bundles,
                                      int64_t step) const {
  const BatchReader::Setup& padded = sequences_.setup();
  const RowBuffer buffer(padded.sequence_length);
  const Row& row = buffer.row;
  std::vector<SequenceWork> work(bundles.size());
  std::vector<JoinedSizes> sizes(bundles.size());
  std::vector<int64_t> starts{first};
  for (size_t index = 0; index < bundles.size(); ++index) {
    starts.push_back(starts.back() + bundles[index]);
    for (int64_t number = starts[index]; number < starts.back(); ++number) {
      sequences_.read_checked(number, row);
      add_sizes(row, sizes[index]);
      work[index].flops += padded.flops.of(row, tokens_that_count(row));
    }
    work[index].tokens = sizes[index].tokens;
  }
  const int64_t count = starts.back() - first;

  Division division = setup_.division;
  division.token_budget = padded.micro_batch_size * padded.sequence_length;
  if (setup_.is_pipelined) {
    division.least_micro_batches =
        at::ceil_div(std::max<int64_t>(count, 1), padded.micro_batch_size * division.workers);
  }
  division.in_step = setup_.wants_few_shapes ? division.workers : division.in_step;
  const std::vector<MicroBatches> of_workers = divide_sequences(work, division);
  LocalBatch local;
  std::vector<JoinedTokens> batches;
  for (const std::vector<size_t>& indexes : of_workers[division.rank % division.in_step]) {
    Tokens& tokens = batches.emplace_back().all;
    std::vector<int64_t>& numbers = local.numbers.emplace_back();
    for (const size_t index : indexes) {
      for (int64_t number = starts[index]; number < starts[index + 1]; ++number) {
        sequences_.read_checked(number, row);
        append(tokens, row, number, sequences_.key_of(step, number));
        local.count_in(row, 0);
        numbers.push_back(number);
      }
      local.flops += work[index].flops;
    }
  }
  if (setup_.wants_few_shapes) {
    const JoinedSizes coarse =
        coarse_sizes(of_workers, sizes, setup_, padded.sequence_length, division.token_budget);
    for (JoinedTokens& batch : batches) {
      batch.sizes = coarse;
      take_my_spans(batch, setup_, padded.sequence_length);
    }
  } else {
    for (JoinedTokens& batch : batches) {
      round_finely(batch, setup_, padded.sequence_length, division.token_budget);
    }
  }
  for (const JoinedTokens& batch : batches) {
    local.flops -= static_cast<double>(batch.sizes.repeats) * padded.flops.per_token;
  }
  lay_out(batches,
          {.workers = setup_.context_workers,
           .order = setup_.span_order,
           .sequence_length = padded.sequence_length},
          padded.device, local);
  return local;
}

}  // namespace trainer
