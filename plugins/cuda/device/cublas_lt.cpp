// cuBLAS counts by columns, so it sees each of our matrices transposed and computes
// resultᵀ = rightᵀ leftᵀ. Its A is therefore our right, and its B our left.
#include "cublas_lt.h"

#include <cstdint>
#include <format>
#include <map>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAStream.h>
#include <cublasLt.h>

#include <trainer/api/log.h>

#include "../kernels/kernels.h"

namespace trainer::cuda {
namespace {

constexpr int most_algorithms = 8;
// What NVIDIA recommends for Hopper.
constexpr uint64_t workspace_bytes = uint64_t{32} << 20U;

void require(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(std::format("cuBLASLt says: {}", cublasLtGetStatusString(status)));
  }
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType_t data_type_of(const at::Tensor& matrix) {
  if (matrix.scalar_type() == at::kFloat) {
    return CUDA_R_32F;
  }
  return matrix.scalar_type() == at::kBFloat16 ? CUDA_R_16BF : CUDA_R_16F;
}

bool is_by_rows(const at::Tensor& matrix) {
  return matrix.stride(1) == 1;
}

Owned<cublasLtMatrixLayout_t> layout_of(const at::Tensor& matrix) {
  const at::Tensor stored = is_by_rows(matrix) ? matrix : matrix.t();
  cublasLtMatrixLayout_t layout = nullptr;
  require(cublasLtMatrixLayoutCreate(&layout, data_type_of(matrix), stored.size(1), stored.size(0),
                                     stored.stride(0)));
  return {layout, cublasLtMatrixLayoutDestroy};
}

cublasLtEpilogue_t epilogue_of(const Matmul& matmul) {
  if (matmul.activated.defined()) {
    return matmul.bias.defined() ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  }
  return matmul.bias.defined() ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// The descriptors for all matmuls of one key.
class Problem {
 public:
  explicit Problem(const Matmul& matmul)
      : a_(layout_of(matmul.right)), b_(layout_of(matmul.left)), d_(layout_of(matmul.result)) {
    cublasLtMatmulDesc_t operation = nullptr;
    require(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    operation_.reset(operation);
    set(CUBLASLT_MATMUL_DESC_TRANSA, is_by_rows(matmul.right) ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_TRANSB, is_by_rows(matmul.left) ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(matmul));
    point_at(matmul);
    find_algorithms();
  }

  int count() const { return static_cast<int>(algorithms_.size()); }

  void run(const Matmul& matmul, int algorithm) {
    const cublasLtMatmulHeuristicResult_t& chosen = algorithms_.at(algorithm);
    const at::Tensor workspace =
        matmul.result.new_empty({static_cast<int64_t>(chosen.workspaceSize)}, at::kByte);
    const auto alpha = static_cast<float>(matmul.scale);
    const float beta = matmul.accumulates ? 1 : 0;
    void* const output = (matmul.activated.defined() ? matmul.activated : matmul.result).data_ptr();
    point_at(matmul);
    require(cublasLtMatmul(at::cuda::getCurrentCUDABlasLtHandle(), operation_.get(), &alpha,
                           matmul.right.const_data_ptr(), a_.get(), matmul.left.const_data_ptr(),
                           b_.get(), &beta, output, d_.get(), output, d_.get(), &chosen.algo,
                           workspace.data_ptr(), chosen.workspaceSize,
                           c10::cuda::getCurrentCUDAStream()));
  }

 private:
  template <class Attribute>
  void set(cublasLtMatmulDescAttributes_t name, Attribute value) {
    require(cublasLtMatmulDescSetAttribute(operation_.get(), name, static_cast<const void*>(&value),
                                           sizeof value));
  }

  // With GELU, the values before it are the auxiliary output.
  void point_at(const Matmul& matmul) {
    if (matmul.bias.defined()) {
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias.const_data_ptr());
    }
    if (matmul.activated.defined()) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, matmul.result.data_ptr());
      set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, matmul.result.stride(0));
    }
  }

  void find_algorithms() {
    cublasLtMatmulPreference_t created = nullptr;
    require(cublasLtMatmulPreferenceCreate(&created));
    const Owned<cublasLtMatmulPreference_t> preference(created, cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      require(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    // The other schemes round partial sums to 16 bits.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(name, uint32_t{alignment});
    }
    int found = 0;
    algorithms_.resize(most_algorithms);
    require(cublasLtMatmulAlgoGetHeuristic(at::cuda::getCurrentCUDABlasLtHandle(), operation_.get(),
                                           a_.get(), b_.get(), d_.get(), d_.get(), preference.get(),
                                           most_algorithms, algorithms_.data(), &found));
    algorithms_.resize(found);
  }

  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> d_;
  Owned<cublasLtMatmulDesc_t> operation_{nullptr, cublasLtMatmulDescDestroy};
  std::vector<cublasLtMatmulHeuristicResult_t> algorithms_;
};

class CublasLt final : public MatmulAlgorithms {
 public:
  std::string version() const override {
    return std::format("cuBLASLt {} on {}", cublasLtGetVersion(),
                       std::string(at::cuda::getCurrentDeviceProperties()->name));
  }

  int count(const Matmul& matmul) override {
    const auto [entry, is_new] = problems_.try_emplace(matmul.key());
    if (is_new) {
      try {
        entry->second = std::make_unique<Problem>(matmul);
      } catch (const std::runtime_error& refusal) {
        log::debug(refusal.what());  // It has no algorithm for such a matmul.
      }
    }
    return entry->second ? entry->second->count() : 0;
  }

  void run(const Matmul& matmul, int algorithm) override {
    problems_.at(matmul.key())->run(matmul, algorithm);
  }

  double seconds_of(const std::function<void()>& work) override {
    at::cuda::CUDAEvent start(cudaEventDefault);
    at::cuda::CUDAEvent end(cudaEventDefault);
    start.record();
    work();
    end.record();
    end.synchronize();
    return start.elapsed_time(end) / 1000;
  }

 private:
  std::map<std::string, std::unique_ptr<Problem>> problems_;
};

}  // namespace

std::unique_ptr<MatmulAlgorithms> cublas_lt_algorithms() {
  return std::make_unique<CublasLt>();
}

}  // namespace trainer::cuda
