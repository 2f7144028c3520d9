// The ops with no matmul, which treat each token alone: embedding, dropout, norm and activation.
#include "tensors.h"

namespace trainer::cpu {
namespace {

at::Tensor masked(Engine& engine, const sdk::DropoutMask& mask, const at::Tensor& input) {
  at::Tensor output = empty_like(input);
  const int64_t elements = input.numel() / input.size(0);
  engine.times.measure("dropout", [&] {
    engine.kernels.dropout(mask_of(mask), {values_of(input), input.size(0), elements, elements},
                           values_of(output));
  });
  return output;
}

std::optional<at::Tensor> dropout(Engine& engine, const sdk::Dropout& op) {
  if (!is_activation(op.input) || !fits(op.mask, op.input)) {
    return std::nullopt;
  }
  at::Tensor output = masked(engine, op.mask, op.input);
  if (sdk::needs_backward({op.input}, {})) {
    sdk::attach_backward({op.input}, {output}, [&engine, mask = op.mask](const Tensors& gradients) {
      return Tensors{masked(engine, mask, gradients[0].contiguous())};
    });
  }
  return output;
}

Lookup lookup_of(const at::Tensor& ids, const Parameter& table) {
  return {ids.const_data_ptr<int64_t>(), ids.numel(), table.master().size(0),
          table.master().size(1)};
}

std::optional<at::Tensor> embedding(Engine& engine, const sdk::Embedding& op) {
  const int64_t width = op.table->shape().back();
  if (!fits(op)) {
    return std::nullopt;
  }
  at::Tensor output = at::empty({op.tokens.size(0), op.tokens.size(1), width}, at::kFloat);
  engine.times.measure("embedding", [&] {
    require_below(op.tokens, op.table->master().size(0), "token");
    engine.kernels.look_up(lookup_of(op.tokens, *op.table), floats_of(op.table), floats_of(output),
                           false);
    if (op.position_table != nullptr) {
      require_below(op.positions, op.position_table->master().size(0), "position");
      engine.kernels.look_up(lookup_of(op.positions, *op.position_table),
                             floats_of(op.position_table), floats_of(output), true);
    }
  });
  if (!sdk::needs_backward({}, {op.table, op.position_table})) {
    return output;
  }
  sdk::attach_backward({}, {output}, [&engine, op](const Tensors& gradients) {
    const at::Tensor gradient = gradients[0].contiguous();
    const auto add_to = [&](Parameter* table, const at::Tensor& ids) {
      if (const GradientSum sum = claim_gradient(table); sum.data != nullptr) {
        engine.kernels.look_up_backward(lookup_of(ids, *table), floats_of(gradient), sum);
      }
    };
    engine.times.measure("embedding backward", [&] {
      add_to(op.table, op.tokens);
      add_to(op.position_table, op.positions);
    });
    return Tensors();
  });
  return output;
}

// What a norm's backward pass needs.
struct NormRecord {
  Engine* engine;
  NormCall call;
  Kept sum;
  at::Tensor statistics;
  sdk::DropoutMask branch_dropout;
  Parameter* weight;
  Parameter* bias;
  at::ScalarType dtype;
  bool has_branch;
  double weight_offset;

  Tensors operator()(const Tensors& gradients) const {
    const at::Tensor& kept_sum = sum.get();
    const bool sum_is_used = gradients[0].defined();
    const at::Tensor residual_gradient =
        sum_is_used ? successor_of(gradients[0]) : empty_like(kept_sum);
    const at::Tensor sum_gradient = sum_is_used ? gradients[0].contiguous() : at::Tensor();
    const at::Tensor normed_gradient = gradients[1].defined()
                                           ? gradients[1].contiguous()
                                           : at::empty(kept_sum.sizes(), dtype).zero_();
    const bool branch_differs = has_branch && (dtype != at::kFloat || branch_dropout.active());
    const at::Tensor branch_gradient = branch_differs ? empty_like(normed_gradient) : at::Tensor();
    NormCall again = call;
    // A sharded weight has been gathered anew.
    const at::Tensor gain = sdk::gain_of(*weight, weight_offset);
    again.weight = floats_of(gain);
    engine->times.measure("norm backward", [&] {
      engine->kernels.norm_backward(again, {.normed_gradient = values_of(normed_gradient),
                                            .sum_gradient = floats_of(sum_gradient),
                                            .residual_gradient = floats_of(residual_gradient),
                                            .branch_gradient = values_of(branch_gradient),
                                            .weight_gradient = claim_gradient(weight),
                                            .bias_gradient = claim_gradient(bias)});
    });
    return {residual_gradient, has_branch && !branch_differs ? residual_gradient : branch_gradient};
  }
};

std::optional<sdk::AddNorm::Result> add_norm(Engine& engine, const sdk::AddNorm& op) {
  const bool has_branch = op.branch.defined();
  if (!fits(op) || !is_computable(op.dtype)) {
    return std::nullopt;
  }
  const Matrix shape = matrix_of(op.residual);
  sdk::AddNorm::Result result{has_branch ? empty_like(op.residual) : op.residual.tensor_data(),
                              at::empty(op.residual.sizes(), op.dtype)};
  const at::Tensor statistics = at::empty({shape.rows, 2}, at::kFloat);
  const at::Tensor gain = sdk::gain_of(*op.weight, op.weight_offset);
  const NormCall call{.tokens = shape.rows,
                      .tokens_per_row = shape.rows / op.residual.size(0),
                      .width = shape.columns,
                      .centred = op.kind == sdk::NormKind::layer,
                      .eps = static_cast<float>(op.eps),
                      .weight = floats_of(gain),
                      .branch_dropout = mask_of(op.branch_dropout),
                      .sum = floats_of(result.residual),
                      .statistics = floats_of(statistics)};
  engine.times.measure("norm", [&] {
    engine.kernels.norm(call, {floats_of(op.residual), values_of(op.branch), floats_of(op.bias),
                               values_of(result.normed)});
  });
  if (sdk::needs_backward({op.residual, op.branch}, {op.weight, op.bias})) {
    sdk::attach_backward(
        {op.residual, op.branch}, {result.residual, result.normed},
        NormRecord{&engine, call, Kept(result.residual), statistics, op.branch_dropout, op.weight,
                   op.bias, op.dtype, has_branch, op.weight_offset});
  }
  return result;
}

std::optional<at::Tensor> activation(Engine& engine, const sdk::Activation& op) {
  if (!is_activation(op.input) || (op.gated && op.input.size(-1) % 2 != 0)) {
    return std::nullopt;
  }
  const Matrix input = matrix_of(op.input);
  const ActivationCall call{op.kind, op.gated, input.rows, input.columns / (op.gated ? 2 : 1),
                            input.values};
  at::Tensor output = empty_with_width(op.input, call.width, op.input.scalar_type());
  engine.times.measure("activation", [&] { engine.kernels.activate(call, values_of(output)); });
  if (sdk::needs_backward({op.input}, {})) {
    sdk::attach_backward(
        {op.input}, {output}, [&engine, call, kept = Kept(op.input)](const Tensors& gradients) {
          const at::Tensor& kept_input = kept.get();
          const at::Tensor passed =
              call.gated ? empty_like(kept_input) : successor_of(gradients[0]);
          const at::Tensor incoming = gradients[0].contiguous();
          engine.times.measure("activation backward", [&] {
            engine.kernels.activate_backward(call, values_of(incoming), values_of(passed));
          });
          return Tensors{passed};
        });
  }
  return output;
}

}  // namespace

void provide_layer_ops(OpTable& ops, Engine& engine) {
  provide(ops, engine, dropout);
  provide(ops, engine, embedding);
  provide(ops, engine, add_norm, {sdk::weight_offset_feature});
  provide(ops, engine, activation);
}

}  // namespace trainer::cpu
