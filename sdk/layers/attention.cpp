#include <ATen/ops/stack.h>

#include <trainer/api/random.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/layers.h>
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
                                            .dropout = op.dropout,
                                            .scale = op.scale}));
  }
  return at::stack(outputs, 1).flatten(0, 1);
}

}  // namespace

at::Tensor attend(Attention op, const Pass& pass) {
  const Batch& batch = *pass.batch;
  if (batch.cut) {
    op.dropout.row_keys = batch.cut->row_keys;
    op.dropout = for_my_heads(op, batch.cut->positions.size(1), *pass.tensor_workers);
    return attend_in_spans(op, *batch.cut, *pass.ops);
  }
  op.positions = batch.positions;
  op.segments = batch.segments;
  op.segment_starts = batch.segment_starts;
  op.dropout = for_my_heads(op, op.qkv.size(1), *pass.tensor_workers);
  return pass.ops->run(op);
}

}  // namespace trainer::sdk
