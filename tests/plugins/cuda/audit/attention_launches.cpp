#include <format>
#include <string>

#include <ATen/Context.h>
#include <torch/library.h>

#include <trainer/sdk/ops/backward.h>

#include "launches.h"
#include "ledger.h"

namespace trainer::cuda {
namespace {

int64_t tokens_of_a_document = 0;

/// The fused kernels lay their results out token by token.
at::Tensor by_token_like(const at::Tensor& heads) {
  return heads.new_empty({heads.size(0), heads.size(2), heads.size(1), heads.size(3)})
      .transpose(1, 2)
      .tensor_data();
}

// The forward pass has two matmuls, and the backward pass five. Only their causal halves count.
at::Tensor attend(std::string_view library, const std::array<at::Tensor, 3>& parts,
                  int64_t length) {
  const auto& [queries, keys, values] = parts;
  const auto bytes = static_cast<int64_t>((2 * queries.nbytes()) + keys.nbytes() + values.nbytes());
  const Launch forward{"attention",
                       std::format("{} {}", library, queries.size(3)),
                       std::format("{} heads, {} tokens in runs of {}", queries.size(1),
                                   queries.size(0) * queries.size(2), length),
                       2 * queries.numel() * length,
                       bytes,
                       bytes};
  Ledger::instance().add(forward);
  at::Tensor mixed = by_token_like(queries);
  if (sdk::needs_backward({queries, keys, values}, {})) {
    Launch backward = forward;
    backward.flops = forward.flops / 2 * 5;
    backward.least_bytes = backward.bytes *= 2;
    // The captured tensors count in the peak of the memory, as those that the library keeps do.
    const std::array kept{queries.tensor_data(), keys.tensor_data(), values.tensor_data(),
                          mixed.tensor_data()};
    sdk::attach_backward({queries, keys, values}, {mixed}, [backward, kept](const auto&) {
      Ledger::instance().add(backward);
      return std::vector{by_token_like(kept[0]), by_token_like(kept[1]), by_token_like(kept[2])};
    });
  }
  return mixed;
}

at::Tensor attend_in_sequences(const at::Tensor& queries, const at::Tensor& keys,
                               const at::Tensor& values, const std::optional<at::Tensor>& mask,
                               double /*dropout*/, bool /*is_causal*/,
                               std::optional<double> /*scale*/, bool /*enable_gqa*/) {
  TORCH_CHECK(!mask, "the audit knows no rate for attention with a mask");
  return attend(at::globalContext().userEnabledCuDNNSDP() ? "cudnn" : "flash",
                {queries, keys, values}, keys.size(2));
}

}  // namespace

void list_attention(int64_t document_tokens) {
  tokens_of_a_document = document_tokens;
  static auto* const library = new torch::Library(
      torch::Library::IMPL, "aten", c10::DispatchKey::AutogradMeta, __FILE__, __LINE__);
  library->impl("scaled_dot_product_attention", &attend_in_sequences);
}

at::Tensor listed_documents(const Documents& documents) {
  const int64_t length =
      tokens_of_a_document > 0 ? tokens_of_a_document : documents.most_tokens(documents.parts[1]);
  // The length of a document that has as many scores as the window leaves.
  const int64_t window = documents.window > 0 ? std::min(documents.window, length) : length;
  return attend("flash", documents.parts, window * ((2 * length) - window) / length);
}

}  // namespace trainer::cuda
