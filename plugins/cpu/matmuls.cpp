#include "matmuls.h"

#include <algorithm>

#include "converted.h"

namespace trainer::cpu {
namespace {

bool is_one_token(const Matmul& matmul) {
  return matmul.left.rows == 1 && matmul.left.column_step == 1 && matmul.right.row_step == 1 &&
         matmul.result.values.type == matmul.left.values.type;
}

}  // namespace

void Matmuls::multiply(const Matmul& matmul, Shadows* shadows) {
  const Type type = matmul.left.values.type;
  const bool has_fp32_weights = matmul.right.values.type == Type::f32;
  if (!is_one_token(matmul) || (type == Type::f32 && has_fp32_weights && !own_fp32_)) {
    multiply_as(widens(type) ? Type::f32 : type, matmul, shadows);
  } else if (type == Type::bf16 && !widens(type) && has_fp32_weights && shadows != nullptr) {
    processor_.kernels->multiply_vector({matmul.left, onednn_.narrowed(matmul.right, *shadows),
                                         matmul.result, matmul.bias, matmul.accumulate});
  } else {
    processor_.kernels->multiply_vector(matmul);
  }
}

void Matmuls::multiply_all(std::span<const Matmul> matmuls) {
  const Type type = matmuls.empty() ? Type::f32 : matmuls.front().left.values.type;
  if (std::ranges::all_of(matmuls, is_one_token)) {
    std::ranges::for_each(matmuls, processor_.kernels->multiply_vector);
  } else if (!widens(type) && !uses_onednn(type)) {
    processor_.kernels->multiply_all(matmuls);
  } else {
    std::ranges::for_each(matmuls, [&](const Matmul& matmul) { multiply(matmul); });
  }
}

void Matmuls::multiply_as(Type type, const Matmul& matmul, Shadows* shadows) {
  const bool is_own = !uses_onednn(type);
  const Type weights = matmul.right.values.type;
  const Type sums = matmul.result.values.type;
  const bool takes_right =
      is_own || (type == Type::bf16 && weights == Type::f32 && shadows != nullptr);
  const bool takes_result = sums == Type::bf16 && (is_own || type == Type::bf16);
  const Converted left(*processor_.kernels, matmul.left, type);
  const Converted right(*processor_.kernels, matmul.right, takes_right ? weights : type);
  const Converted result(*processor_.kernels, matmul.result, takes_result ? sums : Type::f32);
  const Matmul taken{
      left.read(), right.read(),      matmul.accumulate ? result.read() : result.matrix(),
      matmul.bias, matmul.accumulate, matmul.is_symmetric};
  is_own ? processor_.kernels->multiply(taken) : onednn_.multiply(taken, shadows);
  result.write_back();
}

}  // namespace trainer::cpu
