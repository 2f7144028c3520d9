#include "int8_matmuls.h"

#include <algorithm>

#include "threads.h"

namespace trainer::cpu {

Int8Matmuls::Int8Matmuls(const Processor& processor, bool uses_own_kernel)
    : kernels_(processor.kernels), method_(Int8Method::vnni) {
  // Without VNNI, oneDNN too would overflow an int16. The portable kernel emulates VNNI.
  if (!processor.vnni && kernels_ != &portable::kernels) {
    method_ = Int8Method::pairs;
  } else if (processor.vnni && !uses_own_kernel) {
    method_ = Int8Method::onednn;
  }
}

Int8Operands Int8Matmuls::quantize(std::span<const Matrix> matrices, Operand operand) const {
  const auto size_of = [](const Int8Matrix& matrix) {
    return matrix.depth > 0 ? matrix.spans() * matrix.span_bytes() : 0;
  };
  Int8Operands operands;
  int64_t bytes = 0;
  for (const Matrix& matrix : matrices) {
    bytes += size_of(operands.matrices.emplace_back(nullptr, matrix.rows, matrix.columns));
  }
  operands.memory = Buffer(bytes);
  std::vector<Quantization> jobs;
  auto* next = operands.memory.as<std::byte>();
  for (size_t index = 0; index < matrices.size(); ++index) {
    Int8Matrix& quantized = operands.matrices[index];
    if (size_of(quantized) > 0) {
      quantized.data = next;
      next += size_of(quantized);
      jobs.push_back({matrices[index], quantized, operand});
    }
  }
  kernels_->quantize(jobs, method_);
  return operands;
}

void Int8Matmuls::multiply_all(std::span<const Int8Matmul> matmuls) {
  if (method_ != Int8Method::onednn) {
    kernels_->multiply_int8(matmuls, method_);
    return;
  }
  for (const Int8Matmul& matmul : matmuls) {
    multiply_on_onednn(matmul);
  }
}

// oneDNN has only a slow path for a scale on each row. So it gives the integer sums of a block that
// fits the threads' caches, and our kernel scales them.
void Int8Matmuls::multiply_on_onednn(const Int8Matmul& matmul) {
  constexpr int64_t sums_for_each_thread = 1 << 17;
  const int64_t most_sums = sums_for_each_thread * thread_count();
  const int64_t rows = std::min<int64_t>(matmul.result.rows, thread_count() < 16 ? 512 : 2048);
  const int64_t columns = std::min(matmul.result.columns, most_sums / rows / 64 * 64);
  const Buffer sums(rows * columns * sizeof(int32_t));
  const Buffer partial_sums(rows * columns * sizeof(float));
  for (int64_t column = 0; column < matmul.result.columns; column += columns) {
    for (int64_t row = 0; row < matmul.result.rows; row += rows) {
      const Matrix result =
          columns_of(rows_of(matmul.result, row, std::min(rows, matmul.result.rows - row)), column,
                     std::min(columns, matmul.result.columns - column));
      const Matrix partial{{partial_sums.as<float>()}, result.rows, result.columns, result.columns};
      ScaledSums call{.sums = sums.as<int32_t>(),
                      .bias = matmul.bias != nullptr ? matmul.bias + column : nullptr,
                      .addend = matmul.accumulate ? result : Matrix()};
      for (int64_t span = 0; span < matmul.left.spans(); ++span) {
        onednn_.multiply({matmul.left.plain_row_at(span, row),
                          matmul.right.plain_row_at(span, column), sums.as<int32_t>(), result.rows,
                          result.columns, matmul.left.length_of(span)});
        call.row_scales = matmul.left.plain_scales_at(span) + row;
        call.column_scales = matmul.right.plain_scales_at(span) + column;
        call.result = span + 1 < matmul.left.spans() ? partial : result;
        kernels_->scale_sums(call);
        call.bias = nullptr;
        call.addend = partial;
      }
    }
  }
}

}  // namespace trainer::cpu
