#include "int8_matmuls.h"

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

void Int8Matmuls::multiply_on_onednn(const Int8Matmul& matmul) {
  const Matrix& result = matmul.result;
  // Sums over several spans are kept in fp32, and oneDNN has fp16 results on few processors.
  const bool sums_apart = result.values.type == Type::fp16 ||
                          (result.values.type == Type::bf16 && matmul.left.spans() > 1);
  const Buffer memory =
      sums_apart ? Buffer(result.rows * result.columns * sizeof(float)) : Buffer();
  Int8Matmul part = matmul;
  if (sums_apart) {
    part.result = {{memory.as<float>()}, result.rows, result.columns, result.columns};
    if (matmul.accumulate) {
      kernels_->convert(result, part.result);
    }
  }
  for (int64_t span = 0; span < matmul.left.spans(); ++span) {
    onednn_.multiply(part, span);
    part.accumulate = true;
    part.bias = nullptr;
  }
  if (sums_apart) {
    kernels_->convert(part.result, result);
  }
}

}  // namespace trainer::cpu
