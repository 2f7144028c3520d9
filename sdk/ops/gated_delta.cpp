#include <trainer/sdk/ops/gated_delta.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>

namespace trainer::sdk {
namespace {

/// int64 [B, T]: a number for each document that never returns, and is 0 for the first.
at::Tensor documents_in(const at::Tensor& segments, const at::Tensor& tokens) {
  if (!segments.defined()) {
    return tokens.new_zeros({tokens.size(0), tokens.size(1)}, at::kLong);
  }
  return at::constant_pad_nd(segments.diff(1, 1).ne(0).cumsum(1), {1, 0});
}

}  // namespace

CausalConvolution::Result CausalConvolution::reference() const {
  const int64_t taps = weight.size(1);
  const int64_t tokens = input.size(1);
  const at::Tensor documents = documents_in(segments, input).unsqueeze(2);
  const at::Tensor earlier_documents = at::constant_pad_nd(documents, {0, 0, taps - 1, 0});
  const at::Tensor earlier = at::constant_pad_nd(input, {0, 0, taps - 1, 0});
  at::Tensor sum;
  for (int64_t tap = 0; tap < taps; ++tap) {
    at::Tensor seen = earlier.narrow(1, tap, tokens);
    if (segments.defined()) {
      seen = seen.masked_fill(earlier_documents.narrow(1, tap, tokens).ne(documents), 0);
    }
    sum = tap == 0 ? seen * weight.select(1, tap) : sum.addcmul(seen, weight.select(1, tap));
  }
  return at::silu(sum).to(input.scalar_type());
}

// A loop over tokens would keep a state for each, so even the reference works in chunks. Within
// one, with G the running sum of g, and D[i, j] = exp(G[i] - G[j]) for j ≤ i in the same document:
//   U = (I + β strictly_lower(D K Kᵀ))⁻¹ β (V - exp(G) K S),  O = exp(G) Q S + (D Q Kᵀ) U
// and the next chunk gets exp(G[last]) S + (D[last] K)ᵀ U.
DeltaRule::Result DeltaRule::reference() const {
  const int64_t tokens = qkv.size(1);
  const int64_t length = std::min<int64_t>(64, tokens);
  const int64_t padding = (length - (tokens % length)) % length;
  // From [B, T, heads, D] to [B, heads, chunks, length, D]. Padding leaves the state as it is.
  const auto in_chunks = [&](const at::Tensor& part) {
    return at::constant_pad_nd(part.transpose(1, 2), {0, 0, 0, padding}).unflatten(2, {-1, length});
  };
  const auto of_length_one = [&](const at::Tensor& part) {
    const at::Tensor apart = part.unflatten(2, {-1, heads.key_dim});
    return in_chunks((apart * (apart.square().sum(-1, true) + eps).rsqrt())
                         .repeat_interleave(heads.value_heads / heads.key_heads, 2));
  };
  const auto parts =
      qkv.to(at::kFloat)
          .split_with_sizes({heads.key_width(), heads.key_width(), heads.value_width()}, 2);
  const at::Tensor queries = of_length_one(parts[0]) / std::sqrt(heads.key_dim);
  const at::Tensor keys = of_length_one(parts[1]);
  const at::Tensor values = in_chunks(parts[2].unflatten(2, {-1, heads.value_dim}));
  const at::Tensor beta = in_chunks(betas.unsqueeze(3));
  const at::Tensor sums = in_chunks(log_decays.unsqueeze(3)).cumsum(3);

  const at::Tensor all = documents_in(segments, qkv);
  const at::Tensor documents = at::cat({all, all.slice(1, -1).expand({-1, padding})}, 1)
                                   .view({all.size(0), 1, -1, length, 1});
  const at::Tensor inherited =
      at::constant_pad_nd(documents.slice(3, -1), {0, 0, 0, 0, 1, -1}).eq(documents);
  const at::Tensor seen = documents.eq(documents.transpose(3, 4)).tril();
  const at::Tensor decays = (sums - sums.transpose(3, 4)).masked_fill(~seen, -INFINITY).exp();
  const at::Tensor from_start = sums.exp() * inherited;

  const auto solved =
      at::linalg_solve_triangular((keys.matmul(keys.transpose(3, 4)) * decays * beta).tril(-1),
                                  at::cat({values, keys * from_start}, 4) * beta,
                                  /*upper=*/false, /*left=*/true, /*unitriangular=*/true)
          .split_with_sizes({heads.value_dim, heads.key_dim}, 4);
  const auto fresh = solved[0].unbind(2);
  const auto recalled = solved[1].unbind(2);
  const auto written = (keys.transpose(3, 4) * decays.slice(3, -1)).unbind(2);
  const auto kept = from_start.slice(3, -1).unbind(2);
  std::vector<at::Tensor> states{
      state.defined()
          ? state
          : values.new_zeros({qkv.size(0), heads.value_heads, heads.key_dim, heads.value_dim})};
  std::vector<at::Tensor> updates;
  for (size_t chunk = 0; chunk < fresh.size(); ++chunk) {
    updates.push_back(fresh[chunk] - recalled[chunk].matmul(states.back()));
    states.push_back(written[chunk].matmul(updates.back()).addcmul(states.back(), kept[chunk]));
  }
  const at::Tensor outputs =
      (queries * from_start).matmul(at::stack({states.data(), updates.size()}, 2)) +
      (queries.matmul(keys.transpose(3, 4)) * decays).matmul(at::stack(updates, 2));
  if (state.defined()) {
    state.copy_(states.back());
  }
  return outputs.flatten(2, 3)
      .narrow(2, 0, tokens)
      .transpose(1, 2)
      .contiguous()
      .flatten(2)
      .to(qkv.scalar_type());
}

}  // namespace trainer::sdk
