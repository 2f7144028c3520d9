#include "documents.h"

#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>

namespace trainer::cuda {
namespace {

at::Tensor by_token(const at::Tensor& part) {
  return part.transpose(1, 2).flatten(0, 1);
}

at::Tensor by_head(const at::Tensor& mixed, const at::Tensor& queries) {
  return mixed.unflatten(0, {-1, queries.size(2)}).transpose(1, 2);
}

std::optional<int64_t> keys_before(const Documents& documents) {
  return documents.window > 0 ? std::optional(documents.window - 1) : std::nullopt;
}

std::optional<int64_t> keys_after(const Documents& documents) {
  return documents.window > 0 ? std::optional<int64_t>(0) : std::nullopt;
}

// cuDNN's call for documents gives wrong gradients. So does this one if a document exceeds the
// maximum length that it is given.
FlashPasses::Output flash_forward(const Documents& documents) {
  const auto& [queries, keys, values] = documents.parts;
  const auto [mixed, log_sums, random_state, unused, mask] = at::_flash_attention_forward(
      by_token(queries), by_token(keys), by_token(values), documents.query_starts,
      documents.key_starts, documents.most_tokens(queries), documents.most_tokens(keys),
      documents.dropout, /*is_causal=*/true, /*return_debug_mask=*/false, documents.scale,
      keys_before(documents), keys_after(documents));
  return {by_head(mixed, queries), log_sums, random_state, unused};
}

// The library has the logarithms as [heads, B T].
FlashPasses::Output flash_forward_with_sums(const Documents& documents) {
  FlashPasses::Output output = flash_forward(documents);
  output.log_sums = by_head(output.log_sums.t(), documents.parts[0]);
  return output;
}

sdk::SplitHeads flash_backward(const Documents& documents, const FlashPasses::Output& output,
                               const at::Tensor& gradient) {
  const auto& [queries, keys, values] = documents.parts;
  const auto [of_queries, of_keys, of_values] = at::_flash_attention_backward(
      by_token(gradient), by_token(queries), by_token(keys), by_token(values),
      by_token(output.mixed), by_token(output.log_sums).t().contiguous(), documents.query_starts,
      documents.key_starts, documents.most_tokens(queries), documents.most_tokens(keys),
      documents.dropout, /*is_causal=*/true, output.random_state, output.unused, documents.scale,
      keys_before(documents), keys_after(documents));
  return {by_head(of_queries, queries), by_head(of_keys, keys), by_head(of_values, values)};
}

// Where the documents begin, once each sequence is cut down to the tokens from `first` to `end`.
at::Tensor starts_within(const at::Tensor& starts, int64_t tokens, int64_t first, int64_t end) {
  if (end - first == tokens) {
    return starts;
  }
  const at::Tensor in_row = starts.remainder(tokens).clamp(first, end).sub(first);
  return in_row.add(starts.div(tokens, "floor"), end - first);
}

}  // namespace

Documents documents_in(const sdk::Attention& op, const sdk::SplitHeads& parts,
                       const sdk::ScoreBlock& block, const at::Tensor& starts) {
  const int64_t end = parts[1].size(2);
  return {parts,
          starts_within(starts, block.tokens, block.first_query, end),
          starts_within(starts, block.tokens, 0, end),
          op.dropout.probability,
          op.scale,
          op.joined.length,
          op.window};
}

at::Tensor flash_documents(const Documents& documents) {
  return flash_forward(documents).mixed;
}

FlashPasses library_flash_passes() {
  return {flash_forward_with_sums, flash_backward};
}

at::Tensor efficient_documents(const Documents& documents) {
  constexpr int64_t causal_from_top_left = 1;
  const auto& [queries, keys, values] = documents.parts;
  const auto results = at::_efficient_attention_forward(
      by_token(queries).unsqueeze(0), by_token(keys).unsqueeze(0), by_token(values).unsqueeze(0),
      /*bias=*/std::nullopt, documents.query_starts, documents.key_starts,
      documents.most_tokens(queries), documents.most_tokens(keys), documents.dropout,
      causal_from_top_left, /*compute_log_sumexp=*/true, documents.scale);
  return by_head(std::get<0>(results).squeeze(0), queries);
}

}  // namespace trainer::cuda
