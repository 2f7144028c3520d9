// Causal attention, as in FlashAttention, with q and o [B, T, H, D], and k and v [B, T, G, D]:
//   p = softmax(soft_cap(scale rope(q) rope(k)ᵀ) + mask, beside the sink),  o = dropout(p) v
// A task takes a span of one head's queries over the keys of their document, a chunk at a time,
// with an online softmax. Tiles of scores that are wholly masked are never computed.
#include "../threads.h"
#include "attention_tiles.h"
#include "row_mask.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

constexpr int64_t chunk_keys = 128;
constexpr int64_t longest_span = 256;

template <class Slots>
class QuerySpan {
 public:
  QuerySpan(const AttentionCall& call, const Document& document, int64_t head, int64_t first,
            int64_t end)
      : call_(call),
        document_(document),
        mover_(call, document),
        mask_(call.dropout, document.key),
        head_(head),
        first_(first),
        end_(end),
        dim_(HeadMover::padded_dim(call)),
        tile_floats_(2 * (dim_ + 1) * tile_queries) {
    const int64_t states = divide_up(end - first, tile_queries) * tile_floats_;
    Carver scratch(thread_scratch(states + (chunk_keys * ((2 * dim_) + tile_queries))));
    states_ = scratch.take(states);
    keys_ = scratch.take(chunk_keys * dim_);
    values_ = scratch.take(chunk_keys * dim_);
    scores_ = scratch.take(chunk_keys * tile_queries);
  }

  void run() const {
    for (int64_t query = first_; query < end_; query += tile_queries) {
      start(query);
    }
    const int64_t kv_head = head_ / (call_.heads / call_.kv_heads);
    for (int64_t chunk = first_of_keys(call_, first_); chunk < end_; chunk += chunk_keys) {
      const int64_t count = min(chunk_keys, round_up(end_ - chunk, tile_rows));
      mover_.read(mover_.keys(call_.qkv, kv_head), chunk, count, keys_);
      mover_.read(mover_.values(call_.qkv, kv_head), chunk, count, values_);
      slots_along<Slots>(keys_, count, dim_);
      slots_across<Slots>(values_, count, dim_, values_);
      for (int64_t query = first_; query < end_; query += tile_queries) {
        absorb(query, chunk);
      }
    }
    for (int64_t query = first_; query < end_; query += tile_queries) {
      finish(query);
    }
  }

 private:
  // The online softmax's state for one tile of queries; each array is [...][tile_queries].
  struct State {
    float* queries;
    float* outputs;
    float* largest;
    float* sums;
  };

  State state_of(int64_t query) const {
    Carver memory(states_ + ((query - first_) / tile_queries * tile_floats_));
    return {memory.take(dim_ * tile_queries), memory.take(dim_ * tile_queries),
            memory.take(tile_queries), memory.take(tile_queries)};
  }

  void start(int64_t query) const {
    const State state = state_of(query);
    mover_.read(mover_.queries(call_.qkv, head_), query, tile_queries, keys_);
    slots_along<Slots>(keys_, tile_queries, dim_);
    transpose(keys_, tile_queries, dim_ / Slots::per_slot, state.queries);
    std::memset(state.outputs, 0, dim_ * tile_queries * sizeof(float));
    const bool has_sink = call_.sinks != nullptr;
    for (int offset = 0; offset < tile_queries; offset += lanes) {
      // Finite, since a query may see nothing of a chunk and infinity minus itself is a NaN.
      store(state.largest + offset, splat(has_sink ? call_.sinks[head_] * log2_e : -__FLT_MAX__));
      store(state.sums + offset, splat(has_sink ? 1 : 0));
    }
  }

  void absorb(int64_t query, int64_t chunk) const {
    const int64_t first = max(chunk, first_of_keys(call_, query));
    const int64_t count = min(chunk + chunk_keys, end_of_keys(document_, query)) - first;
    if (count <= 0) {
      return;
    }
    const State state = state_of(query);
    float* const scores = scores_;
    const int64_t skipped_slots = (first - chunk) * dim_ / Slots::per_slot;
    score_tile<Slots>(call_, keys_ + skipped_slots, first, count, state.queries, query, scores);

    Floats shrink[query_vectors];
    for (int offset = 0; offset < tile_queries; offset += lanes) {
      shrink[offset / lanes] = exponentiate(state, offset, count);
      for (int64_t key = 0; mask_.active() && key < count; ++key) {
        const int64_t element = mover_.element(head_, query + offset, first + key);
        float* const at = scores + (key * tile_queries) + offset;
        store(at, load(at) * mask_.factors(element, call_.sequence_length));
      }
    }
    slots_across<Slots>(scores, count, tile_queries, scores);
    small_matmul<Slots>({values_ + skipped_slots, 1, dim_}, scores, tile_queries, call_.head_dim,
                        count, [&](int64_t channel, int offset, Floats sums) {
                          float* const at = state.outputs + (channel * tile_queries) + offset;
                          store(at, (load(at) * shrink[offset / lanes]) + sums);
                        });
  }

  // Exponentiates one vector of queries' scores. Returns the factor that rescales earlier sums.
  Floats exponentiate(const State& state, int offset, int64_t count) const {
    float* const scores = scores_ + offset;
    const auto score = [=](int64_t key) { return load(scores + (key * tile_queries)); };
    const Floats before = load(state.largest + offset);
    Floats largest = before;
    for (int64_t key = 0; key < count; key += 4) {
      largest =
          max(max(max(score(key), score(key + 1)), max(score(key + 2), score(key + 3))), largest);
    }
    const Floats shrink = exp2(before - largest);
    Floats sums = load(state.sums + offset) * shrink;
    for (int64_t key = 0; key < count; ++key) {
      const Floats weights = exp2(score(key) - largest);
      store(scores + (key * tile_queries), weights);
      sums += weights;
    }
    store(state.largest + offset, largest);
    store(state.sums + offset, sums);
    return shrink;
  }

  void finish(int64_t query) const {
    const State state = state_of(query);
    for (int offset = 0; offset < tile_queries; offset += lanes) {
      const Floats inverse = 1 / load(state.sums + offset);
      for (int64_t channel = 0; channel < call_.head_dim; ++channel) {
        float* const at = state.outputs + (channel * tile_queries) + offset;
        store(at, load(at) * inverse);
      }
    }
    transpose(state.outputs, dim_, tile_queries, keys_);
    mover_.write(keys_, query, tile_queries, 1, mover_.outputs(call_.output, head_));
    float* const log_sums = mover_.log_sums(head_, query);
    for (int64_t i = 0; i < min(tile_queries, document_.end_query - query); ++i) {
      log_sums[i] = state.largest[i] + __builtin_log2f(state.sums[i]);
    }
  }

  const AttentionCall& call_;
  const Document& document_;
  HeadMover mover_;
  RowMask mask_;
  int64_t head_;
  int64_t first_;
  int64_t end_;
  int64_t dim_;
  int64_t tile_floats_;
  float* states_;
  /// Also stages a tile of queries or outputs on its way through a transposition.
  float* keys_;
  float* values_;
  float* scores_;
};

}  // namespace

void attend(const AttentionCall& call) {
  constexpr int64_t tasks_per_thread = 4;
  const int64_t heads = static_cast<int64_t>(call.documents.size()) * call.heads;
  const int64_t wanted_spans = divide_up(tasks_per_thread * thread_count(), heads);
  int64_t queries = 0;
  for (const Document& document : call.documents) {
    queries = max(queries, document.queries());
  }
  const int64_t span = min(longest_span, round_up(divide_up(queries, wanted_spans), tile_queries));
  const int64_t spans = divide_up(queries, span);
  parallel_pieces(call, call.heads, spans, [&](int64_t index, int64_t head, int64_t piece) {
    const Document& document = call.documents[index];
    // Later queries see more keys, so they go first and the short tasks even out the end.
    const int64_t first = document.first_query + ((spans - 1 - piece) * span);
    const int64_t end = min(first + span, document.end_query);
    if (first < end) {
      with_slots(call, [&]<class Slots>(Slots /*kind*/) {
        QuerySpan<Slots>(call, document, head, first, end).run();
      });
    }
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
