// The experts' matmuls, by LibTorch's grouped matmul. Where that has no kernel it copies the
// numbers of rows to the host and loops, as the reference does, which a CUDA graph cannot record.
#include <algorithm>

#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <trainer/sdk/ops/experts.h>

#include "products.h"
#include "tensors.h"

namespace trainer::cuda {
namespace {

// Autograd would keep the unpacked weights, so the backward pass unpacks them again.
at::Tensor times_packed(const Engine& engine, const at::Tensor& rows, Parameter& weight,
                        const at::Tensor& ends) {
  const at::ScalarType dtype = rows.scalar_type();
  at::Tensor outputs =
      at::_grouped_mm(flat(rows), weights_in(engine, dtype, weight).transpose(1, 2), ends);
  if (sdk::needs_backward({rows}, {})) {
    sdk::attach_backward(
        {rows}, {outputs}, [&engine, &weight, ends, dtype](const Tensors& gradients) {
          return Tensors{
              at::_grouped_mm(dense(gradients[0]), weights_in(engine, dtype, weight), ends)};
        });
  }
  return outputs;
}

std::optional<at::Tensor> grouped_linear(Engine& engine, const sdk::GroupedLinear& op) {
  const at::ScalarType dtype = op.input.scalar_type();
  const bool has_whole_packs = std::ranges::all_of(op.weights, [&](const Parameter* weight) {
    const at::Tensor& master = weight->master();
    const int64_t pack = 16 / op.input.element_size();
    return master.size(1) % pack == 0 && weight->columns() % pack == 0 &&
           are_aligned(master.const_data_ptr());
  });
  if (!has_whole_packs || !engine.has_grouped_kernel || dtype != at::kBFloat16) {
    engine.why_unrecordable =
        "the experts' matmuls need their sizes on the host, except in bf16 on sm_90 or sm_100 with "
        "widths that 8 divides";
  }
  if (!has_whole_packs) {
    return op.reference();
  }
  // The rows of no expert are left unwritten, in the result and in the input's gradient.
  const at::Tensor& ends = op.routes.ends;
  const at::Tensor is_idle =
      at::arange(op.routes.order.numel(), ends.options()).ge(ends.select(0, -1)).unsqueeze(1);
  const at::Tensor rows = op.sorted_input().masked_fill(is_idle, 0);
  Tensors outputs;
  for (Parameter* weight : op.weights) {
    outputs.push_back(weight->packing() != Packing::none
                          ? times_packed(engine, rows, *weight, ends)
                          : at::_grouped_mm(rows, weight->value().to(dtype).transpose(1, 2), ends));
  }
  return (outputs.size() == 1 ? outputs[0] : at::cat(outputs, 1)).masked_fill(is_idle, 0);
}

// A batched matmul, which spares the reference's products in fp32.
std::optional<at::Tensor> combine_experts(Engine& /*engine*/, const sdk::CombineExperts& op) {
  const at::Tensor& rows = op.routes.rows;
  const at::Tensor by_token = op.outputs.index_select(0, rows.flatten()).unflatten(0, rows.sizes());
  return op.gates.to(op.outputs.scalar_type()).unsqueeze(1).bmm(by_token).squeeze(1);
}

}  // namespace

void provide_experts(OpTable& ops, Engine& engine) {
  provide(ops, engine, grouped_linear, {sdk::packed_weight_feature, sdk::narrow_master_feature});
  provide(ops, engine, combine_experts);
}

}  // namespace trainer::cuda
