#include <algorithm>

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/layers.h>
#include <trainer/sdk/layers/sequences.h>
#include <trainer/sdk/layers/split.h>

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
  Attention whole = op;
  whole.qkv.reset();
  Tensors outputs;
  for (const at::Tensor& queries : parts[0].unflatten(0, {-1, spans}).unbind(1)) {
    const int64_t span = cut.order[(cut.workers->rank() * spans) + outputs.size()];
    outputs.push_back(
        ops.run(SpanAttention{queries.contiguous(), span * queries.size(1), keys_values, whole}));
  }
  return at::stack(outputs, 1).flatten(0, 1);
}

/// `op.qkv` has a row for each token. Attention sees them as this worker's spans of one sequence.
at::Tensor attend_joined(Attention op, const RowCut& cut, const Pass& pass) {
  const int64_t tokens = op.qkv.size(0);
  op.qkv = op.qkv.reshape({std::ssize(cut.order) / cut.workers->size(), -1, op.qkv.size(2)});
  op.joined = {cut.offsets, cut.sequence_length};
  op.dropout = for_my_heads(op, cut.sequence_length, *pass.tensor_workers);
  const at::Tensor heads =
      cut.workers->size() > 1 ? attend_in_spans(op, cut, *pass.ops) : pass.ops->run(op);
  return heads.reshape({tokens, 1, -1});
}

/// The pass's next entry, with room for the tokens of `op`.
const at::Tensor& next_entry(KeyValueCache& cache, const Attention& op) {
  at::Tensor& entry = cache.take_entry();
  const int64_t rows = op.qkv.size(0);
  const int64_t needed = cache.tokens + op.qkv.size(1);
  if (!entry.defined() || entry.size(0) != rows || entry.size(2) < needed) {
    // By a share of its size, so that copying takes a constant time for each token.
    constexpr int64_t least_spare = 64;
    const int64_t room = needed + std::max(least_spare, needed / 4);
    const at::Tensor larger = op.qkv.new_zeros({rows, 2 * op.kv_heads, room, op.head_dim});
    if (cache.tokens > 0) {
      larger.narrow(2, 0, cache.tokens).copy_(entry.narrow(2, 0, cache.tokens));
    }
    entry = larger;
  }
  return entry;
}

at::Tensor attend_with_cache(const Attention& op, KeyValueCache& cache, const OpTable& ops) {
  const CachedAttention cached{op, next_entry(cache, op), cache.tokens, cache.lengths};
  if (cache.tokens > 0) {
    return ops.run(cached);
  }
  // A prompt has many queries, for which the kernels of training are the quickest.
  cached.store();
  return ops.run(op);
}

int64_t longest_sequence(const Pass& pass) {
  if (const RowCut* cut = pass.batch->cut.get()) {
    return cut->is_joined() ? cut->sequence_length : cut->positions.size(1);
  }
  return pass.batch->tokens.size(1) + (pass.cache != nullptr ? pass.cache->tokens : 0);
}

}  // namespace

at::Tensor attend(Attention op, const Pass& pass) {
  const Batch& batch = *pass.batch;
  // A window that hides nothing would only keep the call from a backend's fastest kernels.
  if (op.window >= longest_sequence(pass)) {
    op.window = 0;
  }
  if (batch.cut) {
    op.positions = batch.cut->positions;
    op.segments = batch.cut->segments;
    op.segment_starts = batch.cut->segment_starts;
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
  const std::optional<HeadNorms> norms = query_norm.with_norm_of_keys(key_norm);
  const auto is_supported = [&](std::string_view feature) {
    return pass.ops->supports<Attention>(feature);
  };
  if (norms && pass.cache == nullptr &&
      (cut == nullptr || (cut->is_joined() && cut->workers->size() == 1)) &&
      std::ranges::all_of(norms->features(op.head_dim), is_supported)) {
    op.head_norms = norms;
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
