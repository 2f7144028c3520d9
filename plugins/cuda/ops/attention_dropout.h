// Chooses attention's dropout: our masks, which need the scores stored, or the fused kernel's own.
#pragma once

#include <mutex>

#include <ATen/Context.h>

#include <trainer/api/random.h>

#include "engine.h"

namespace trainer::cuda {

/// `whole_rows` is [B, T, anything].
inline bool drops_exactly(const Engine& engine, const at::Tensor& whole_rows, int64_t heads) {
  const int64_t tokens = whole_rows.size(1);
  return whole_rows.size(0) * heads * tokens * tokens <= engine.most_exact_dropout_scores;
}

/// The seed depends on the step, the sequences and the site, so a resume or a recomputation draws
/// the same masks.
inline void seed_library_dropout(Engine& engine, const sdk::DropoutMask& mask, c10::Device device,
                                 int64_t first_query = 0) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(random::derive(mask.batch_key, mask.site_key + first_query));
  engine.why_unrecordable = "the library's attention dropout is seeded in each";
}

}  // namespace trainer::cuda
