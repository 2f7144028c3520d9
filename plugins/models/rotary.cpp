#include "rotary.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numbers>
#include <utility>
#include <vector>

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

namespace trainer::models {
namespace {

// YaRN leaves a pair alone if it turned often within the original length, slows it by the whole
// factor if it turned rarely, and blends the two in between. This gives the share left alone.
double kept_by_yarn(const sdk::RopeScaling& scaling, double pair, double dim, double theta) {
  const auto pair_with = [&](double turns) {
    const auto original = static_cast<double>(scaling.original_max_positions);
    return dim * std::log(original / (turns * 2 * std::numbers::pi)) / (2 * std::log(theta));
  };
  const double fast = pair_with(scaling.beta_fast);
  const double slow = pair_with(scaling.beta_slow);
  const double first = std::max(scaling.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(scaling.truncate ? std::ceil(slow) : slow, dim - 1);
  return 1 - std::clamp((pair - first) / (last == first ? 1e-3 : last - first), 0.0, 1.0);
}

/// Adds `length` to the positions [B, T] of each document that has a position of at least that.
at::Tensor rows_of(const at::Tensor& positions, const at::Tensor& segments, int64_t length) {
  const at::Tensor documents = segments.defined() ? segments.ne(segments.roll(1, 1)).cumsum(1)
                                                  : positions.new_zeros(positions.sizes());
  const at::Tensor beyond = positions.new_zeros({positions.size(0), positions.size(1) + 1})
                                .scatter_add_(1, documents, positions.ge(length).to(at::kLong));
  return positions.add(beyond.gather(1, documents).gt(0), length);
}

}  // namespace

RotaryTable::RotaryTable(int64_t dim, double theta, std::optional<sdk::RopeScaling> scaling,
                         int64_t sequence_length)
    : dim_(dim), theta_(theta), scaling_(std::move(scaling)), sequence_length_(sequence_length) {}

at::Tensor RotaryTable::rows_for(int64_t positions, bool is_long) const {
  const auto dim = static_cast<double>(dim_);
  std::vector<double> frequencies;
  for (int pair = 0; pair < dim_ / 2; ++pair) {
    double& frequency = frequencies.emplace_back(std::pow(theta_, -2.0 * pair / dim));
    if (!scaling_) {
      continue;
    }
    const double slowed = frequency / scaling_->factor;
    if (scaling_->type == "linear") {
      frequency = slowed;
    } else if (scaling_->type == "llama3") {
      frequency = scaling_->slowed_by_llama3(frequency);
    } else if (scaling_->type == "yarn") {
      frequency = std::lerp(slowed, frequency, kept_by_yarn(*scaling_, pair, dim, theta_));
    } else {
      frequency /= (is_long ? scaling_->long_factor : scaling_->short_factor)[pair];
    }
  }
  const at::Tensor angles =
      at::arange(positions, at::kDouble).outer(at::tensor(frequencies, at::kDouble));
  return at::cat({angles.cos(), angles.sin()}, 1).mul_(scaling_ ? scaling_->attention_factor : 1);
}

const at::Tensor& RotaryTable::for_pass(const Pass& pass) {
  // A text seldom fills a model's context, so for generating the table grows as it is needed.
  const int64_t needed =
      pass.cache != nullptr ? pass.cache->tokens + pass.batch->tokens.size(1) : sequence_length_;
  if (positions_ < needed) {
    positions_ = std::max(needed, std::min(2 * needed, sequence_length_));
    const std::optional<int64_t> length = longest_short_document();
    const at::Tensor rows = length ? at::cat({rows_for(*length, false), rows_for(positions_, true)})
                                   : rows_for(positions_, false);
    table_ = rows.to(pass.batch->tokens.device(), at::kFloat);
  }
  return table_;
}

std::optional<int64_t> RotaryTable::longest_short_document() const {
  return scaling_ && scaling_->type == "longrope" &&
                 scaling_->original_max_positions < sequence_length_
             ? std::optional(scaling_->original_max_positions)
             : std::nullopt;
}

Batch RotaryTable::with_rows(const Batch& batch) const {
  Batch changed = batch;
  const std::optional<int64_t> length = longest_short_document();
  if (length && batch.cut) {
    auto cut = std::make_shared<RowCut>(*batch.cut);
    cut->positions = rows_of(cut->positions, cut->segments, *length);
    changed.cut = std::move(cut);
  } else if (length) {
    changed.positions = rows_of(batch.positions, batch.segments, *length);
  }
  return changed;
}

}  // namespace trainer::models
