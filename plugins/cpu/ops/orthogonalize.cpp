// Muon's Newton-Schulz iteration, on a batch of matrices X [rows, columns]:
//   G = X Xᵀ,  Z = a I + b G + c G G,  X = Z X
// G and G G are symmetric, so only half of each is multiplied out.
#include "tensors.h"

namespace trainer::cpu {
namespace {

using Rule = sdk::Orthogonalize;

/// [count, rows, columns], whose matrices may be stored transposed.
Matrix matrix_in(const at::Tensor& batch, int64_t index) {
  return advanced(
      {values_of(batch), batch.size(1), batch.size(2), batch.stride(1), batch.stride(2)},
      index * batch.stride(0));
}

class BatchMatmuls {
 public:
  explicit BatchMatmuls(Engine& engine) : engine_(&engine) {}

  /// Gives only the lower triangles, if the results are symmetric.
  void multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result,
                bool is_symmetric) const {
    std::vector<Matmul> matmuls;
    for (int64_t index = 0; index < result.size(0); ++index) {
      const Matmul matmul{matrix_in(left, index),
                          matrix_in(right, index),
                          matrix_in(result, index),
                          nullptr,
                          false,
                          is_symmetric};
      matmuls.push_back(matmul.result.column_step == 1
                            ? matmul
                            : Matmul{transposed(matmul.right), transposed(matmul.left),
                                     transposed(matmul.result)});
    }
    const double flops = static_cast<double>(result.size(0) * products_in(matmuls.front()));
    engine_->times.measure(is_symmetric ? "Muon's symmetric" : "Muon's matmuls",
                           is_symmetric ? flops : 2 * flops,
                           [&] { engine_->matmuls.multiply_all(matmuls); });
  }

  /// Takes the shape from `result`.
  void mirror(const at::Tensor& result, MirrorCall call) const {
    call.count = result.size(0);
    call.size = result.size(1);
    call.result = values_of(result);
    engine_->times.measure("Muon's mirroring", [&] { engine_->kernels.mirror(call); });
  }

 private:
  Engine* engine_;
};

std::optional<at::Tensor> orthogonalize(Engine& engine, const Rule& op) {
  const at::ScalarType dtype = op.matrices.scalar_type();
  const bool is_transposed = !op.matrices.is_contiguous();
  const at::Tensor stored = is_transposed ? op.matrices.transpose(1, 2) : op.matrices;
  if (dtype == at::kHalf || !is_activation(stored)) {
    return std::nullopt;
  }
  const BatchMatmuls matmuls(engine);
  const int64_t rows = op.matrices.size(1);
  const at::Tensor gram = stored.new_empty({stored.size(0), rows, rows});
  const at::Tensor square = at::empty(gram.sizes(), at::kFloat);
  at::Tensor x = op.matrices;
  for (int64_t iteration = 0; iteration < op.iterations; ++iteration) {
    matmuls.multiply(x, x.transpose(1, 2), gram, true);
    matmuls.mirror(gram, {.first = values_of(gram)});
    matmuls.multiply(gram, gram, square, true);
    matmuls.mirror(gram, {.first = values_of(gram),
                          .first_factor = Rule::b,
                          .second = floats_of(square),
                          .second_factor = Rule::c,
                          .diagonal = Rule::a});
    const at::Tensor next = is_transposed ? empty_like(stored).transpose(1, 2) : empty_like(stored);
    matmuls.multiply(gram, x, next, false);
    x = next;
  }
  return x;
}

}  // namespace

void provide_orthogonalize(OpTable& ops, Engine& engine) {
  provide(ops, engine, orthogonalize);
}

}  // namespace trainer::cpu
