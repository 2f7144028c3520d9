// The gradients of attention_forward.cpp, where q and k are rotated and m is dropout's factor:
//   dv = (p m)ᵀ do,  ds = p (m (do vᵀ) - rowsum(do o)),  dq = scale ds k,  dk = scale dsᵀ q
// A soft cap multiplies ds by its slope, and a sink gets -sum(its p rowsum(do o)).
// A task owns spans of one key head of a document, whose gradients stay in its L2 cache while it
// visits every query that sees them. p is recomputed from the stored denominators. Where a head has
// several spans, a second loop adds up the tasks' shares of dq.
#include <new>

#include "../memory_pool.h"
#include "../threads.h"
#include "attention_tiles.h"
#include "row_mask.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

constexpr int64_t chunk_keys = 64;
constexpr int64_t longest_span = 512;

/// How the tasks divide one document.
struct Plan {
  const AttentionCall& call;
  const Document& document;
  Values output_gradient;
  Qkv qkv_gradient;
  int64_t dim;
  /// The tasks that divide one key head.
  int64_t parts;
  int64_t span;
  /// [parts][heads][query tiles][dim][tile_queries]; null if there is only one span.
  float* shares = nullptr;

  int64_t tiles() const { return divide_up(document.queries(), tile_queries); }
  int64_t head_floats() const { return tiles() * tile_queries * dim; }
  int64_t share_floats() const {
    return span < document.tokens ? parts * call.heads * head_floats() : 0;
  }
  float* share_of(int64_t part, int64_t head, int64_t query) const {
    return shares + (((part * call.heads) + head) * head_floats()) +
           ((query - document.first_query) * dim);
  }

  /// `gradient` is [dim][tile_queries], and `staging` as large.
  void write_queries(int64_t head, int64_t query, const float* gradient, float* staging) const {
    const HeadMover mover(call, document);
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

template <class Slots>
class KeySpans {
 public:
  KeySpans(const Plan& plan, int64_t kv_head, int64_t part)
      : plan_(plan),
        call_(plan.call),
        document_(plan.document),
        mover_(call_, document_),
        mask_(call_.dropout, document_.key),
        kv_head_(kv_head),
        part_(part),
        dim_(plan.dim),
        key_slots_(dim_ / Slots::per_slot) {
    const int64_t span = plan.span * dim_;
    const int64_t tile = tile_queries * dim_;
    const int64_t chunk = chunk_keys * tile_queries;
    Carver scratch(thread_scratch((5 * span) + (5 * tile) + (3 * chunk)));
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
    spare_chunk_ = scratch.take(chunk);
    spare_span_ = scratch.take(span);
  }

  void run() {
    const int64_t group = call_.heads / call_.kv_heads;
    if (plan_.shares != nullptr) {
      std::memset(plan_.share_of(part_, kv_head_ * group, document_.first_query), 0,
                  group * plan_.head_floats() * sizeof(float));
    }
    for (int64_t first = 0; first < document_.tokens; first += plan_.span) {
      // Earlier keys have more queries, so the spans are dealt in zigzag order to balance the
      // tasks.
      const int64_t turn = first / plan_.span % (2 * plan_.parts);
      if (min(turn, (2 * plan_.parts) - 1 - turn) != part_) {
        continue;
      }
      const int64_t count = min(plan_.span, round_up(document_.tokens - first, tile_rows));
      mover_.read(mover_.keys(call_.qkv, kv_head_), first, count, keys_);
      mover_.read(mover_.values(call_.qkv, kv_head_), first, count, values_);
      keys_across_ = slots_across<Slots>(keys_, count, dim_, spare_span_);
      slots_along<Slots>(keys_, count, dim_);
      slots_along<Slots>(values_, count, dim_);
      std::memset(key_gradients_, 0, count * dim_ * sizeof(float));
      std::memset(value_gradients_, 0, count * dim_ * sizeof(float));
      const int64_t first_query = document_.first_query + (max(0, first - document_.first_query) /
                                                           tile_queries * tile_queries);
      const int64_t end_query = min(document_.end_query, first + count + call_.window - 1);
      for (int64_t head = kv_head_ * group; head < (kv_head_ + 1) * group; ++head) {
        for (int64_t query = first_query; query < end_query; query += tile_queries) {
          visit(head, query, first);
        }
      }
      mover_.write(key_gradients_, first, count, call_.scale,
                   mover_.keys(plan_.qkv_gradient, kv_head_));
      mover_.write(value_gradients_, first, count, 1, mover_.values(plan_.qkv_gradient, kv_head_));
    }
  }

 private:
  void visit(int64_t head, int64_t query, int64_t span_first) {
    const int64_t end = min(span_first + plan_.span, end_of_keys(document_, query));
    const int64_t first = max(span_first, first_of_keys(call_, query));
    if (first >= end) {
      return;
    }
    read_tile(head, query);
    const bool is_whole = plan_.shares == nullptr;
    float* const gradients = is_whole ? query_gradients_ : plan_.share_of(part_, head, query);
    if (is_whole) {
      std::memset(gradients, 0, dim_ * tile_queries * sizeof(float));
    }
    for (int64_t key = first; key < end; key += chunk_keys) {
      const int64_t count = min(chunk_keys, end - key);
      const int64_t skipped = key - span_first;
      score_tile<Slots>(call_, keys_ + (skipped * key_slots_), key, count, transposed_queries_,
                        query, probabilities_);
      dot_products<Slots>(values_ + (skipped * key_slots_), count, transposed_output_gradients_,
                          call_, 1, score_gradients_);
      differentiate_softmax(count, mover_.element(head, query, key));
      add_gradients(skipped, count, gradients);
    }
    if (is_whole) {
      plan_.write_queries(head, query, gradients, queries_);
    }
  }

  void read_tile(int64_t head, int64_t query) {
    // The outputs pass through two blocks that are not in use yet.
    float* const outputs = transposed_queries_;
    mover_.read(mover_.outputs(call_.output, head), query, tile_queries, queries_);
    transpose(queries_, tile_queries, dim_, outputs);
    mover_.read(mover_.outputs(plan_.output_gradient, head), query, tile_queries,
                output_gradients_);
    transpose(output_gradients_, tile_queries, dim_, transposed_output_gradients_);
    const float* const log_sums = mover_.log_sums(head, query);
    for (int offset = 0; offset < tile_queries; offset += lanes) {
      Floats dot{};
      for (int64_t at = offset; at < call_.head_dim * tile_queries; at += tile_queries) {
        dot += load(outputs + at) * load(transposed_output_gradients_ + at);
      }
      mean_gradients_[offset / lanes] = dot;
      const Part present{max(0, min(lanes, document_.end_query - query - offset))};
      log_sums_[offset / lanes] = load(log_sums + offset, present);
    }
    mover_.read(mover_.queries(call_.qkv, head), query, tile_queries, queries_);
    transpose(queries_, tile_queries, dim_, transposed_queries_);
    for (float* const block : {queries_, output_gradients_}) {
      slots_across<Slots>(block, tile_queries, dim_, block);
    }
    for (float* const block : {transposed_queries_, transposed_output_gradients_}) {
      slots_across<Slots>(block, dim_, tile_queries, block);
    }
  }

  // Turns the scores into p m, and do vᵀ into ds. Fused into the matmuls, this would push their
  // sums out of the registers.
  void differentiate_softmax(int64_t count, int64_t first_element) const {
    const bool drops = mask_.active();
    const float cap = call_.softcap * log2_e;
    const int64_t length = call_.sequence_length;
    for (int offset = 0; offset < tile_queries; offset += lanes) {
      const Floats log_sum = log_sums_[offset / lanes];
      const Floats mean = mean_gradients_[offset / lanes];
      float* scores = probabilities_ + offset;
      float* gradients = score_gradients_ + offset;
      for (int64_t key = 0; key < count; ++key, scores += tile_queries, gradients += tile_queries) {
        const Floats probability = exp2(load(scores) - log_sum);
        const Floats kept =
            drops ? mask_.factors(first_element + (offset * length) + key, length) : splat(1);
        const Floats gradient = probability * ((load(gradients) * kept) - mean);
        store(gradients, cap != 0 ? gradient * soft_cap_slope(load(scores), cap) : gradient);
        store(scores, probability * kept);
      }
    }
  }

  void add_gradients(int64_t skipped, int64_t count, float* query_gradients) const {
    small_matmul<Slots>({keys_across_ + (skipped * key_slots_), 1, dim_},
                        slots_across<Slots>(score_gradients_, count, tile_queries, spare_chunk_),
                        tile_queries, call_.head_dim, count,
                        adding_to(query_gradients, tile_queries));
    slots_along<Slots>(score_gradients_, count, tile_queries);
    slots_along<Slots>(probabilities_, count, tile_queries);
    constexpr int64_t query_slots = tile_queries / Slots::per_slot;
    for (int64_t channel = 0; channel < dim_; channel += tile_queries) {
      const int64_t at = (skipped * dim_) + channel;
      small_matmul<Slots>({score_gradients_, query_slots, 1}, queries_ + channel, dim_, count,
                          tile_queries, adding_to(key_gradients_ + at, dim_));
      small_matmul<Slots>({probabilities_, query_slots, 1}, output_gradients_ + channel, dim_,
                          count, tile_queries, adding_to(value_gradients_ + at, dim_));
    }
  }

  Floats log_sums_[query_vectors] = {};
  /// rowsum(do o), for each query.
  Floats mean_gradients_[query_vectors] = {};
  const Plan& plan_;
  const AttentionCall& call_;
  const Document& document_;
  HeadMover mover_;
  RowMask mask_;
  int64_t kv_head_;
  int64_t part_;
  int64_t dim_;
  int64_t key_slots_;
  // [span][dim]
  const float* keys_across_ = nullptr;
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
  // For k and ds, which are summed over along both axes and so are packed in two ways.
  float* spare_chunk_;
  float* spare_span_;
};

void add_up_shares(const Plan& plan, int64_t head, int64_t tile) {
  const int64_t tile_floats = plan.dim * tile_queries;
  const int64_t query = plan.document.first_query + (tile * tile_queries);
  float* const total = plan.share_of(0, head, query);
  for (int64_t part = 1; part < plan.parts; ++part) {
    const float* const share = plan.share_of(part, head, query);
    for (int64_t index = 0; index < tile_floats; index += lanes) {
      store(total + index, load(total + index) + load(share + index));
    }
  }
  plan.write_queries(head, query, total, thread_scratch(tile_floats));
}

int64_t scores_of(const Document& document) {
  return document.tokens * document.queries();
}

/// A document gets its share of the tasks that keep all threads busy.
Plan plan_for(const AttentionCall& call, const Document& document, int64_t all_scores) {
  const int64_t wanted_tasks = (2 * thread_count()) - 1;
  const int64_t parts =
      max(1, min(divide_up(wanted_tasks * scores_of(document), all_scores * call.kv_heads),
                 document.tokens / (2 * tile_queries)));
  const int64_t spans = parts == 1 ? 1 : 2 * parts;
  return {.call = call,
          .document = document,
          .dim = HeadMover::padded_dim(call),
          .parts = parts,
          .span = min(longest_span, round_up(divide_up(document.tokens, spans), tile_queries))};
}

}  // namespace

void attend_backward(const AttentionCall& call, Values output_gradient, Qkv qkv_gradient) {
  int64_t all_scores = 0;
  for (const Document& document : call.documents) {
    all_scores += scores_of(document);
  }
  const size_t count = call.documents.size();
  const Buffer plan_memory(count * sizeof(Plan));
  auto* const plans = plan_memory.as<Plan>();
  int64_t most_parts = 0;
  int64_t most_shared_tiles = 0;
  int64_t share_floats = 0;
  for (size_t index = 0; index < count; ++index) {
    Plan& plan = *new (plans + index) Plan(plan_for(call, call.documents[index], all_scores));
    plan.output_gradient = output_gradient;
    plan.qkv_gradient = qkv_gradient;
    most_parts = max(most_parts, plan.parts);
    most_shared_tiles = max(most_shared_tiles, plan.share_floats() > 0 ? plan.tiles() : 0);
    share_floats += plan.share_floats();
  }
  const Buffer shares(share_floats * sizeof(float));
  Carver carver(shares.as<float>());
  for (size_t index = 0; index < count; ++index) {
    const int64_t floats = plans[index].share_floats();
    plans[index].shares = floats > 0 ? carver.take(floats) : nullptr;
  }

  parallel_pieces(call, call.kv_heads, most_parts, [&](int64_t index, int64_t head, int64_t part) {
    if (part < plans[index].parts) {
      with_slots(call, [&]<class Slots>(Slots /*kind*/) {
        KeySpans<Slots>(plans[index], head, part).run();
      });
    }
  });
  parallel_pieces(call, call.heads, most_shared_tiles,
                  [&](int64_t index, int64_t head, int64_t tile) {
                    if (plans[index].shares != nullptr && tile < plans[index].tiles()) {
                      add_up_shares(plans[index], head, tile);
                    }
                  });
}

void sink_gradients(const AttentionCall& call, Values output_gradient, float* gradients) {
  with_type(call.output, [&](const auto* outputs) {
    const auto* const incoming = typed_like(outputs, output_gradient);
    parallel(call.heads, [&](int64_t head) {
      const float sink = call.sinks[head] * log2_e;
      Floats sums{};
      for (const Document& document : call.documents) {
        const float* const log_sums =
            HeadMover(call, document).log_sums(head, document.first_query);
        for (int64_t query = 0; query < document.queries(); ++query) {
          const Floats probability = exp2(splat(sink - log_sums[query]));
          const int64_t at =
              (((document.first_output + query) * call.heads) + head) * call.head_dim;
          for_vectors(call.head_dim, [&](int64_t index, auto extent) {
            sums += probability * load(outputs + at + index, extent) *
                    load(incoming + at + index, extent);
          });
        }
      }
      gradients[head] = -sum_of(sums);
    });
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
