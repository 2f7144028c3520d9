#include <algorithm>

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/layers.h>
#include <trainer/sdk/layers/split.h>
#include <trainer/sdk/ops/backward.h>

namespace trainer::sdk {
namespace {

/// The mask of the whole model's heads, from this worker's first one on.
DropoutMask for_my_heads(const Attention& op, int64_t tokens, const Group& workers) {
  if (workers.rank() == 0 || !op.dropout.active()) {
    return op.dropout;
  }
  DropoutMask mask = op.dropout.skipping(
      op.dropout.row_keys.new_full({}, workers.rank() * op.heads * tokens * tokens));
  mask.batch_key = random::derive(mask.batch_key, workers.rank());
  return mask;
}

at::Tensor attend_in_spans(const Attention& op, const RowCut& cut, const OpTable& ops) {
  const auto parts =
      op.qkv.split_with_sizes({op.heads * op.head_dim, 2 * op.kv_heads * op.head_dim}, 2);
  const at::Tensor keys_values = join_spans(parts[1], cut);
  const int64_t spans = std::ssize(cut.order) / cut.workers->size();
  Tensors outputs;
  for (const at::Tensor& queries : parts[0].unflatten(0, {-1, spans}).unbind(1)) {
    const int64_t span = cut.order[(cut.workers->rank() * spans) + outputs.size()];
    outputs.push_back(ops.run(SpanAttention{.queries = queries.contiguous(),
                                            .first_query = span * queries.size(1),
                                            .keys_values = keys_values,
                                            .heads = op.heads,
                                            .kv_heads = op.kv_heads,
                                            .head_dim = op.head_dim,
                                            .rotary = op.rotary,
                                            .positions = cut.positions,
                                            .segments = cut.segments,
                                            .segment_starts = cut.segment_starts,
                                            .dropout = op.dropout,
                                            .scale = op.scale,
                                            .joined = op.joined}));
  }
  return at::stack(outputs, 1).flatten(0, 1);
}

/// y[t] = x[row_of_token[t]]. A shared row's gradient is summed in fp32, since it may have hundreds
/// of repeats.
at::Tensor repeat_shared_rows(const at::Tensor& rows, const RowCut& cut) {
  at::Tensor tokens = rows.detach().index_select(0, cut.row_of_token);
  if (needs_backward({rows}, {})) {
    attach_backward({rows}, {tokens}, [cut, count = rows.size(0)](const Tensors& gradients) {
      const at::Tensor repeats = cut.tokens_by_row.slice(0, count);
      const at::Tensor passed = gradients[0].index_select(0, cut.tokens_by_row.slice(0, 0, count));
      const at::Tensor shared = passed.slice(0, 0, cut.shared_rows);
      shared.copy_(shared.to(at::kFloat)
                       .index_add(0, cut.row_of_token.index_select(0, repeats),
                                  gradients[0].index_select(0, repeats).to(at::kFloat)));
      return Tensors{passed};
    });
  }
  return tokens;
}

/// The inverse. A repeat's output is not used, so its gradient is zero.
at::Tensor drop_repeats(const at::Tensor& tokens, const RowCut& cut) {
  const int64_t count = cut.first_tokens.size(0);
  at::Tensor rows = tokens.detach().index_select(0, cut.tokens_by_row.slice(0, 0, count));
  if (needs_backward({tokens}, {})) {
    attach_backward({tokens}, {rows}, [cut, count](const Tensors& gradients) {
      return Tensors{gradients[0]
                         .index_select(0, cut.row_of_token)
                         .index_fill_(0, cut.tokens_by_row.slice(0, count), 0)};
    });
  }
  return rows;
}

/// `op.qkv` has a row for each token. Attention sees them as this worker's spans of one sequence.
at::Tensor attend_joined(Attention op, const RowCut& cut, const Pass& pass) {
  const int64_t tokens = op.qkv.size(0);
  op.qkv = op.qkv.reshape({std::ssize(cut.order) / cut.workers->size(), -1, op.qkv.size(2)});
  op.positions = cut.positions;
  op.segments = cut.segments;
  op.segment_starts = cut.segment_starts;
  op.joined = {cut.offsets, cut.sequence_length};
  op.dropout = for_my_heads(op, cut.sequence_length, *pass.tensor_workers);
  const at::Tensor heads =
      cut.workers->size() > 1 ? attend_in_spans(op, cut, *pass.ops) : pass.ops->run(op);
  return heads.reshape({tokens, 1, -1});
}

/// The pass's next entry, with room for the tokens of `op`.
const at::Tensor& next_entry(KeyValueCache& cache, const Attention& op) {
  if (cache.next_entry == cache.entries.size()) {
    cache.entries.emplace_back();
  }
  at::Tensor& entry = cache.entries.at(cache.next_entry++);
  const int64_t rows = op.qkv.size(0);
  const int64_t needed = cache.tokens + op.qkv.size(1);
  if (!entry.defined() || entry.size(0) != rows || entry.size(2) < needed) {
    // By a share of its size, so that copying takes a constant time for each token.
    constexpr int64_t least_spare = 64;
    const int64_t room = needed + std::max(least_spare, needed / 4);
    const at::Tensor larger = op.qkv.new_empty({rows, 2 * op.kv_heads, room, op.head_dim});
    if (cache.tokens > 0) {
      larger.narrow(2, 0, cache.tokens).copy_(entry.narrow(2, 0, cache.tokens));
    }
    entry = larger;
  }
  return entry;
}

at::Tensor attend_with_cache(const Attention& op, KeyValueCache& cache, const OpTable& ops) {
  const CachedAttention cached{op, next_entry(cache, op), cache.tokens};
  if (cache.tokens > 0) {
    return ops.run(cached);
  }
  // A prompt has many queries, for which the kernels of training are the quickest.
  cached.store();
  return ops.run(op);
}

}  // namespace

at::Tensor attend(Attention op, const Pass& pass) {
  const Batch& batch = *pass.batch;
  if (batch.cut) {
    op.dropout.row_keys = batch.cut->row_keys;
    if (batch.cut->row_of_token.defined()) {
      op.qkv = repeat_shared_rows(op.qkv, *batch.cut);
      return drop_repeats(attend_joined(op, *batch.cut, pass), *batch.cut);
    }
    if (batch.cut->is_joined()) {
      return attend_joined(op, *batch.cut, pass);
    }
    op.dropout = for_my_heads(op, batch.cut->positions.size(1), *pass.tensor_workers);
    return attend_in_spans(op, *batch.cut, *pass.ops);
  }
  op.positions = batch.positions;
  op.segments = batch.segments;
  op.segment_starts = batch.segment_starts;
  op.dropout = for_my_heads(op, op.qkv.size(1), *pass.tensor_workers);
  return pass.cache != nullptr ? attend_with_cache(op, *pass.cache, *pass.ops) : pass.ops->run(op);
}

at::Tensor attend(Attention op, const NormLayer& query_norm, const NormLayer& key_norm,
                  const Pass& pass) {
  const auto normalise = [&](const at::Tensor& qkv) {
    const int64_t kv_width = op.kv_heads * op.head_dim;
    const auto parts = qkv.split_with_sizes({op.heads * op.head_dim, kv_width, kv_width}, 2);
    return at::cat(
        {query_norm.per_head(parts[0], pass), key_norm.per_head(parts[1], pass), parts[2]}, 2);
  };
  // The ops for spans and for the KV cache take no norms.
  const RowCut* cut = pass.batch->cut.get();
  if (pass.cache == nullptr &&
      (cut == nullptr || (cut->is_joined() && cut->workers->size() == 1)) &&
      pass.ops->supports<Attention>(HeadNorms::feature)) {
    op.head_norms = query_norm.with_norm_of_keys(key_norm);
  }
  if (!op.head_norms) {
    op.qkv = normalise(op.qkv);
  } else if (pass.show) {
    // Only for the debugging tools, which must not change how the step is rounded.
    const c10::NoGradGuard no_graph;
    normalise(op.qkv);
  }
  return attend(std::move(op), pass);
}

}  // namespace trainer::sdk
