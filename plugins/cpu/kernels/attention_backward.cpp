// A task owns spans of one key head, whose gradients stay in its L2 cache while every query that
// sees them passes by. The probabilities are computed again from the stored denominators. Where a
// head has several spans, a second pass adds up the tasks' shares of the queries' gradients.
#include "../memory_pool.h"
#include "../threads.h"
#include "attention_tiles.h"
#include "row_mask.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

constexpr int64_t chunk_keys = 64;
constexpr int64_t longest_span = 512;

struct Plan {
  const AttentionCall& call;
  Values output_gradient;
  Qkv qkv_gradient;
  int64_t dim;
  /// The tasks that divide one key head.
  int64_t parts;
  int64_t span;
  /// [parts][rows][heads][query tiles][dim][tile_queries]; null if there is only one span.
  float* shares = nullptr;

  int64_t tiles() const { return divide_up(call.end_query - call.first_query, tile_queries); }
  int64_t head_floats() const { return tiles() * tile_queries * dim; }
  float* share_of(int64_t part, int64_t row, int64_t head, int64_t query) const {
    return shares + (((((part * call.rows) + row) * call.heads) + head) * head_floats()) +
           ((query - call.first_query) * dim);
  }

  /// `gradient` is [dim][tile_queries], and `staging` as large.
  void write_queries(int64_t row, int64_t head, int64_t query, const float* gradient,
                     float* staging) const {
    const HeadMover mover(call, row);
    transpose(gradient, dim, tile_queries, staging);
    mover.write(staging, query, tile_queries, call.scale, mover.queries(qkv_gradient, head));
  }
};

auto adding_to(float* target, int64_t step) {
  return [=](int64_t row, int offset, Floats sums) {
    float* const at = target + (row * step) + offset;
    store(at, load(at) + sums);
  };
}

class KeySpans {
 public:
  KeySpans(const Plan& plan, int64_t row, int64_t kv_head, int64_t part)
      : plan_(plan),
        call_(plan.call),
        mover_(call_, row),
        mask_(call_.dropout, row),
        row_(row),
        kv_head_(kv_head),
        part_(part),
        dim_(plan.dim) {
    const int64_t span = plan.span * dim_;
    const int64_t tile = tile_queries * dim_;
    const int64_t chunk = chunk_keys * tile_queries;
    Carver scratch(thread_scratch((4 * span) + (5 * tile) + (2 * chunk)));
    keys_ = scratch.take(span);
    values_ = scratch.take(span);
    key_gradients_ = scratch.take(span);
    value_gradients_ = scratch.take(span);
    queries_ = scratch.take(tile);
    transposed_queries_ = scratch.take(tile);
    output_gradients_ = scratch.take(tile);
    transposed_output_gradients_ = scratch.take(tile);
    query_gradients_ = scratch.take(tile);
    probabilities_ = scratch.take(chunk);
    score_gradients_ = scratch.take(chunk);
  }

  void run() {
    const int64_t group = call_.heads / call_.kv_heads;
    if (plan_.shares != nullptr) {
      std::memset(plan_.share_of(part_, row_, kv_head_ * group, call_.first_query), 0,
                  group * plan_.head_floats() * sizeof(float));
    }
    for (int64_t first = 0; first < call_.tokens; first += plan_.span) {
      // Earlier keys have more queries, so the spans are dealt there and back again.
      const int64_t turn = first / plan_.span % (2 * plan_.parts);
      if (min(turn, (2 * plan_.parts) - 1 - turn) != part_) {
        continue;
      }
      const int64_t count = min(plan_.span, round_up(call_.tokens - first, tile_rows));
      mover_.read(mover_.keys(call_.qkv, kv_head_), first, count, 1, keys_);
      mover_.read(mover_.values(call_.qkv, kv_head_), first, count, 1, values_);
      std::memset(key_gradients_, 0, count * dim_ * sizeof(float));
      std::memset(value_gradients_, 0, count * dim_ * sizeof(float));
      const int64_t first_query =
          call_.first_query + (max(0, first - call_.first_query) / tile_queries * tile_queries);
      for (int64_t head = kv_head_ * group; head < (kv_head_ + 1) * group; ++head) {
        for (int64_t query = first_query; query < call_.end_query; query += tile_queries) {
          visit(head, query, first);
        }
      }
      // The queries were scaled for base-2 exponentials.
      mover_.write(key_gradients_, first, count, 1 / log2_e,
                   mover_.keys(plan_.qkv_gradient, kv_head_));
      mover_.write(value_gradients_, first, count, 1, mover_.values(plan_.qkv_gradient, kv_head_));
    }
  }

 private:
  void visit(int64_t head, int64_t query, int64_t span_first) {
    const Sight sight(call_, row_, query);
    const int64_t first = max(span_first, sight.first_key());
    const int64_t end = min(span_first + plan_.span, sight.end_key());
    if (first >= end) {
      return;
    }
    read_tile(head, query);
    const bool is_whole = plan_.shares == nullptr;
    float* const gradients = is_whole ? query_gradients_ : plan_.share_of(part_, row_, head, query);
    if (is_whole) {
      std::memset(gradients, 0, dim_ * tile_queries * sizeof(float));
    }
    for (int64_t key = first; key < end; key += chunk_keys) {
      const int64_t count = min(chunk_keys, end - key);
      const int64_t offset = (key - span_first) * dim_;
      recompute_probabilities(offset, count);
      sight.hide(probabilities_, key, key + count, 0);
      differentiate_scores(offset, count, (((head * call_.tokens) + query) * call_.tokens) + key);
      add_gradients(offset, count, gradients);
    }
    if (is_whole) {
      plan_.write_queries(row_, head, query, gradients, queries_);
    }
  }

  void read_tile(int64_t head, int64_t query) {
    // The outputs pass through two blocks that are not in use yet.
    float* const outputs = transposed_queries_;
    mover_.read(mover_.outputs(call_.output, head), query, tile_queries, 1, queries_);
    transpose(queries_, tile_queries, dim_, outputs);
    mover_.read(mover_.outputs(plan_.output_gradient, head), query, tile_queries, 1,
                output_gradients_);
    transpose(output_gradients_, tile_queries, dim_, transposed_output_gradients_);
    const float* const log_sums = mover_.log_sums(head, query);
    for (int offset = 0; offset < tile_queries; offset += lanes) {
      Floats dot{};
      for (int64_t at = offset; at < call_.head_dim * tile_queries; at += tile_queries) {
        dot += load(outputs + at) * load(transposed_output_gradients_ + at);
      }
      mean_gradients_[offset / lanes] = dot;
      const Part present{max(0, min(lanes, call_.end_query - query - offset))};
      log_sums_[offset / lanes] = load(log_sums + offset, present);
    }
    mover_.read(mover_.queries(call_.qkv, head), query, tile_queries, call_.scale * log2_e,
                queries_);
    transpose(queries_, tile_queries, dim_, transposed_queries_);
  }

  void recompute_probabilities(int64_t span_offset, int64_t count) const {
    float* const probabilities = probabilities_;
    const Floats log_sums[] = {log_sums_[0], log_sums_[1]};
    small_product({keys_ + span_offset, dim_, 1}, transposed_queries_, tile_queries, count,
                  call_.head_dim, [&](int64_t key, int offset, Floats scores) {
                    store(probabilities + (key * tile_queries) + offset,
                          exp2(scores - log_sums[offset / lanes]));
                  });
  }

  // Leaves the probabilities as the values saw them, after dropout.
  void differentiate_scores(int64_t span_offset, int64_t count, int64_t first_element) const {
    float* const probabilities = probabilities_;
    float* const gradients = score_gradients_;
    const Floats means[] = {mean_gradients_[0], mean_gradients_[1]};
    const bool drops = mask_.active();
    small_product({values_ + span_offset, dim_, 1}, transposed_output_gradients_, tile_queries,
                  count, call_.head_dim, [&](int64_t key, int offset, Floats sums) {
                    const int64_t at = (key * tile_queries) + offset;
                    store(gradients + at,
                          drops ? sums : load(probabilities + at) * (sums - means[offset / lanes]));
                  });
    for (int64_t key = 0; drops && key < count; ++key) {
      for (int offset = 0; offset < tile_queries; offset += lanes) {
        const int64_t at = (key * tile_queries) + offset;
        const Floats kept =
            mask_.factors(first_element + (offset * call_.tokens) + key, call_.tokens);
        const Floats probability = load(probabilities + at);
        store(gradients + at,
              probability * ((load(gradients + at) * kept) - means[offset / lanes]));
        store(probabilities + at, probability * kept);
      }
    }
  }

  void add_gradients(int64_t span_offset, int64_t count, float* query_gradients) const {
    small_product({keys_ + span_offset, 1, dim_}, score_gradients_, tile_queries, call_.head_dim,
                  count, adding_to(query_gradients, tile_queries));
    for (int64_t channel = 0; channel < dim_; channel += tile_queries) {
      small_product({score_gradients_, tile_queries, 1}, queries_ + channel, dim_, count,
                    tile_queries, adding_to(key_gradients_ + span_offset + channel, dim_));
      small_product({probabilities_, tile_queries, 1}, output_gradients_ + channel, dim_, count,
                    tile_queries, adding_to(value_gradients_ + span_offset + channel, dim_));
    }
  }

  Floats log_sums_[query_vectors] = {};
  /// The mean of the probabilities' gradients under the probabilities, for each query.
  Floats mean_gradients_[query_vectors] = {};
  const Plan& plan_;
  const AttentionCall& call_;
  HeadMover mover_;
  RowMask mask_;
  int64_t row_;
  int64_t kv_head_;
  int64_t part_;
  int64_t dim_;
  // [span][dim]
  float* keys_;
  float* values_;
  float* key_gradients_;
  float* value_gradients_;
  // [tile_queries][dim]
  float* queries_;
  float* output_gradients_;
  // [dim][tile_queries]
  float* transposed_queries_;
  float* transposed_output_gradients_;
  float* query_gradients_;
  // [chunk_keys][tile_queries]
  float* probabilities_;
  float* score_gradients_;
};

void add_up_shares(const Plan& plan) {
  const AttentionCall& call = plan.call;
  const int64_t tiles = plan.tiles();
  const int64_t tile_floats = plan.dim * tile_queries;
  parallel(call.rows * call.heads * tiles, [&](int64_t task) {
    const int64_t row = task / tiles / call.heads;
    const int64_t head = task / tiles % call.heads;
    const int64_t query = call.first_query + (task % tiles * tile_queries);
    float* const total = plan.share_of(0, row, head, query);
    for (int64_t part = 1; part < plan.parts; ++part) {
      const float* const share = plan.share_of(part, row, head, query);
      for (int64_t index = 0; index < tile_floats; index += lanes) {
        store(total + index, load(total + index) + load(share + index));
      }
    }
    plan.write_queries(row, head, query, total, thread_scratch(tile_floats));
  });
}

}  // namespace

void attend_backward(const AttentionCall& call, Values output_gradient, Qkv qkv_gradient) {
  const int64_t key_heads = call.rows * call.kv_heads;
  const int64_t wanted_tasks = (2 * thread_count()) - 1;
  const int64_t parts =
      max(1, min(divide_up(wanted_tasks, key_heads), call.tokens / (2 * tile_queries)));
  const int64_t wanted_spans = parts == 1 ? 1 : 2 * parts;
  Plan plan{
      .call = call,
      .output_gradient = output_gradient,
      .qkv_gradient = qkv_gradient,
      .dim = HeadMover::padded_dim(call),
      .parts = parts,
      .span = min(longest_span, round_up(divide_up(call.tokens, wanted_spans), tile_queries))};
  Buffer shares;
  if (plan.span < call.tokens) {
    shares = Buffer(parts * call.rows * call.heads * plan.head_floats() * sizeof(float));
    plan.shares = shares.as<float>();
  }
  parallel(key_heads * parts, [&](int64_t task) {
    KeySpans(plan, task / parts / call.kv_heads, task / parts % call.kv_heads, task % parts).run();
  });
  if (plan.shares != nullptr) {
    add_up_shares(plan);
  }
}

}  // namespace trainer::cpu::TRAINER_ISA
