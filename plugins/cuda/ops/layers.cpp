// The ops with no matmul, which treat each token alone: embedding, dropout, norm and activation.
#include "tensors.h"

namespace trainer::cuda {
namespace {

at::Tensor masked(const Engine& engine, const sdk::DropoutMask& mask, const at::Tensor& input) {
  at::Tensor output = empty_like(input);
  engine.kernels.drop_out(mask_of(mask), matrix_of(input.tensor_data().flatten(1)),
                          output.data_ptr());
  return output;
}

std::optional<at::Tensor> dropout(Engine& engine, const sdk::Dropout& op) {
  if (!engine.has(Part::dropout) || !is_activation(op.input) || !fits(op.mask, op.input)) {
    return std::nullopt;
  }
  at::Tensor output = masked(engine, op.mask, op.input);
  if (sdk::needs_backward({op.input}, {})) {
    sdk::attach_backward({op.input}, {output}, [&engine, mask = op.mask](const Tensors& gradients) {
      return Tensors{masked(engine, mask, dense(gradients[0]))};
    });
  }
  return output;
}

void add_table_gradient(const Engine& engine, const at::Tensor& ids, const at::Tensor& gradient,
                        Parameter* table) {
  if (table == nullptr || !table->trainable()) {
    return;
  }
  const auto [sorted, order] = ids.flatten().sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  const int64_t width = gradient.size(-1);
  const at::Tensor scratch = empty_floats({(ids.numel() / lookup_piece) + 1, width}, gradient);
  engine.kernels.look_up_backward({.tokens = ids.numel(),
                                   .width = width,
                                   .sorted_ids = sorted.const_data_ptr<int64_t>(),
                                   .order = order.const_data_ptr<int64_t>(),
                                   .result_gradient = floats_of(gradient),
                                   .scratch = floats_of(scratch),
                                   .table_gradient = floats_of(table->gradient())});
}

// The host has checked the ids as it read them.
std::optional<at::Tensor> embedding(Engine& engine, const sdk::Embedding& op) {
  const at::Tensor& table = op.table->master();
  const void* const position_table =
      op.position_table != nullptr ? data_of(op.position_table->master()) : nullptr;
  if (!engine.has(Part::embedding) || !fits(op) || !is_computable(table.scalar_type()) ||
      !are_aligned(data_of(table), position_table)) {
    return std::nullopt;
  }
  const int64_t width = op.table->shape().back();
  at::Tensor output = empty_floats({op.tokens.size(0), op.tokens.size(1), width}, op.tokens);
  engine.kernels.look_up(
      {.tokens = op.tokens.numel(),
       .width = width,
       .ids = op.tokens.const_data_ptr<int64_t>(),
       .table = data_of(table),
       .positions = op.position_table != nullptr ? op.positions.const_data_ptr<int64_t>() : nullptr,
       .position_table = position_table,
       .result = floats_of(output),
       .table_type = type_of(table.scalar_type())});
  if (sdk::needs_backward({}, {op.table, op.position_table})) {
    sdk::attach_backward({}, {output}, [&engine, op](const Tensors& gradients) {
      const at::Tensor gradient = dense(gradients[0]);
      add_table_gradient(engine, op.tokens, gradient, op.table);
      add_table_gradient(engine, op.positions, gradient, op.position_table);
      return Tensors();
    });
  }
  return output;
}

// What a norm's backward pass needs. The tensors keep alive what `call` points to.
struct NormRecord {
  Engine* engine;
  NormCall call;
  /// The sum, or if `call` has none, the normed values.
  Kept kept;
  at::Tensor statistics;
  at::Tensor row_keys;
  Parameter* weight;
  Parameter* bias;
  at::ScalarType dtype;
  bool has_branch;
  double weight_offset;

  Tensors operator()(const Tensors& gradients) const {
    const at::Tensor sum_gradient = dense(gradients[0]);
    const at::Tensor normed_gradient = gradients[1].defined()
                                           ? dense(gradients[1])
                                           : kept.get().new_zeros(kept.get().sizes(), dtype);
    const at::Tensor residual_gradient = empty_floats(kept.get().sizes(), statistics);
    const at::Tensor branch_gradient = has_branch ? empty_like(normed_gradient) : at::Tensor();
    // A model whose norms have biases is likely to have them in its branches too.
    const bool with_biases = bias != nullptr;
    const int64_t rows = norm_partial_rows(call.tokens);
    const bool trains = weight->trainable() || (with_biases && bias->trainable());
    const at::Tensor partials =
        trains ? empty_floats({with_biases ? 3 : 1, rows, call.width}, statistics) : at::Tensor();
    NormCall again = call;
    // A sharded weight has been gathered anew.
    const at::Tensor gain = sdk::gain_of(*weight, weight_offset);
    again.weight = floats_of(gain);
    engine->kernels.normalise_backward(
        {.call = again,
         .normed_gradient = data_of(normed_gradient),
         .sum_gradient = floats_of(sum_gradient),
         .residual_gradient = floats_of(residual_gradient),
         .branch_gradient = data_of(branch_gradient),
         .partials = floats_of(partials),
         .with_biases = with_biases,
         .normed = call.sum == nullptr ? data_of(kept.get()) : nullptr});
    if (trains) {
      engine->kernels.finish_column_sums(
          {floats_of(partials), rows, call.width, claim_gradient(weight), claim_gradient(bias)});
    }
    if (trains && with_biases && has_branch) {
      engine->column_sums.make(branch_gradient, partials[2]);
    }
    return {residual_gradient, branch_gradient};
  }
};

std::optional<sdk::AddNorm::Result> add_norm(Engine& engine, const sdk::AddNorm& op) {
  if (!engine.has(Part::norm) || !fits(op) || !is_computable(op.dtype) ||
      !norm_takes(op.residual.size(-1)) ||
      !are_aligned(data_of(op.residual), data_of(op.branch), floats_of(op.weight),
                   floats_of(op.bias))) {
    return std::nullopt;
  }
  const bool has_branch = op.branch.defined();
  const Matrix shape = matrix_of(op.residual);
  sdk::AddNorm::Result result{has_branch ? empty_like(op.residual) : op.residual.tensor_data(),
                              empty_with_width(op.residual, shape.columns, op.dtype)};
  const at::Tensor statistics = empty_floats({shape.rows, 2}, op.residual);
  const at::Tensor gain = sdk::gain_of(*op.weight, op.weight_offset);
  NormCall call{.type = type_of(op.dtype),
                .tokens = shape.rows,
                .tokens_per_row = shape.rows / op.residual.size(0),
                .width = static_cast<int>(shape.columns),
                .centred = op.kind == sdk::NormKind::layer,
                .eps = static_cast<float>(op.eps),
                .weight = floats_of(gain),
                .branch_dropout = mask_of(op.branch_dropout),
                .sum = floats_of(result.residual),
                .statistics = floats_of(statistics),
                .inverts_output = engine.has(Part::norm_from_output) &&
                                  op.kind == sdk::NormKind::rms && op.bias == nullptr &&
                                  op.dtype == at::kBFloat16};
  engine.kernels.normalise({call, floats_of(op.residual), data_of(op.branch), floats_of(op.bias),
                            data_of(result.normed)});
  if (sdk::needs_backward({op.residual, op.branch}, {op.weight, op.bias})) {
    // The next matmul keeps the normed values anyway, and they have half the sum's bytes.
    const bool keeps_sum = !call.inverts_output || op.keeps_sum;
    call.sum = keeps_sum ? call.sum : nullptr;
    sdk::attach_backward(
        {op.residual, op.branch}, {result.residual, result.normed},
        NormRecord{&engine, call, Kept(keeps_sum ? result.residual : result.normed), statistics,
                   op.branch_dropout.row_keys, op.weight, op.bias, op.dtype, has_branch,
                   op.weight_offset});
  }
  return result;
}

std::optional<at::Tensor> activation(Engine& engine, const sdk::Activation& op) {
  if (!engine.has(Part::activation) || !is_activation(op.input) ||
      (op.gated && op.input.size(-1) % 2 != 0)) {
    return std::nullopt;
  }
  ActivationCall call{.function = op.kind, .gated = op.gated, .input = matrix_of(op.input)};
  call.input.columns /= op.gated ? 2 : 1;
  at::Tensor output = engine.gelu.take(op.input);
  if (!output.defined() || op.gated || op.kind != Function::gelu_tanh) {
    output = empty_with_width(op.input, call.input.columns, op.input.scalar_type());
    call.result = output.data_ptr();
    engine.kernels.activate(call);
  }
  if (!sdk::needs_backward({op.input}, {})) {
    return output;
  }
  sdk::attach_backward(
      {op.input}, {output}, [&engine, call, input = Kept(op.input)](const Tensors& gradients) {
        const at::Tensor incoming = dense(gradients[0]);
        const at::Tensor passed = empty_like(input.get());
        const at::Tensor partials =
            call.gated ? at::Tensor()
                       : empty_floats({partial_rows(call.input.rows), call.input.columns}, passed);
        engine.kernels.activate({call.function, call.gated, call.input, data_of(incoming),
                                 data_of(passed), floats_of(partials)});
        engine.column_sums.make(passed, partials);
        return Tensors{passed};
      });
  return output;
}

}  // namespace

void provide_layer_ops(OpTable& ops, Engine& engine) {
  provide(ops, engine, dropout);
  provide(ops, engine, embedding, {sdk::Embedding::narrow_feature});
  provide(ops, engine, add_norm, {sdk::weight_offset_feature});
  provide(ops, engine, activation);
}

}  // namespace trainer::cuda
