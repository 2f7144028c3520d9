#include "mask_choice.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <sstream>

#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <trainer/api/random.h>

namespace trainer::transforms {
namespace {

at::Tensor largest_in_rows(const at::Tensor& scores, int64_t count) {
  const int64_t length = scores.size(1);
  if (count <= 0 || count >= length) {
    return scores.new_full(scores.sizes(), count > 0, at::kBool);
  }
  const at::Tensor bar = std::get<0>(scores.kthvalue(length - count + 1, 1, /*keepdim=*/true));
  const at::Tensor above = scores.gt(bar);
  const at::Tensor level = scores.eq(bar);
  const at::Tensor left = count - above.sum(1, /*keepdim=*/true, at::kInt);
  return above | (level & level.cumsum(1, at::kInt).le(left));
}

}  // namespace

int64_t kept_of(float sparsity, int64_t count) {
  return std::min(count, static_cast<int64_t>((1 - sparsity) * static_cast<float>(count)));
}

void Contest::declare_options(Options& options) {
  options
      .declare("pattern", OptionType::string,
               "N:M structured sparsity, instead of `sparsity`: keep N of every M adjacent weights "
               "in a matrix row")
      .on_resume(OnResume::fixed);
  options
      .declare("balance_out_groups", OptionType::integer,
               "For rigl: keep this many blocks of matrix rows equally sparse")
      .at_least(1);
  options
      .declare("balance_in_groups", OptionType::integer,
               "For rigl: keep this many blocks of matrix columns equally sparse")
      .at_least(1);
}

Contest::Contest(const Options& options) : options_(&options) {
  const char* chosen = nullptr;
  for (const char* key : {"pattern", "balance_out_groups", "balance_in_groups"}) {
    if (options.has(key) && chosen != nullptr) {
      options.refuse(key, std::format("it cannot be combined with {}; leave one out", chosen));
    }
    chosen = options.has(key) ? key : chosen;
  }
  row_blocks_ = options.has("balance_out_groups") ? options.integer("balance_out_groups") : 1;
  column_blocks_ = options.has("balance_in_groups") ? options.integer("balance_in_groups") : 1;
  if (options.has("pattern")) {
    std::istringstream text(options.string("pattern"));
    char colon = 0;
    if (!(text >> kept_in_run_ >> colon >> run_) || colon != ':' || text >> colon ||
        kept_in_run_ < 1 || kept_in_run_ >= run_) {
      options.refuse("pattern", "expected N:M with N from 1 to M - 1, such as 2:4");
    }
  }
}

void Contest::check(const Parameter& parameter) const {
  const Shape& shape = parameter.shape();
  const auto require = [&](bool divides, const char* key, std::string_view what) {
    if (!divides) {
      options_->refuse(
          key, std::format("it does not divide the {} of {} {}; change it, or the filter", what,
                           parameter.name(), describe(shape)));
    }
  };
  require(shape.front() % row_blocks_ == 0, "balance_out_groups", "rows");
  require(column_blocks_ == 1 || (shape.size() == 2 && shape[1] % column_blocks_ == 0),
          "balance_in_groups", "columns");
  require(!has_pattern() || shape.back() % run_ == 0, "pattern", "columns");
}

float Contest::sparsity_of_pattern() const {
  return static_cast<float>(run_ - kept_in_run_) / static_cast<float>(run_);
}

int64_t Contest::set_count(const at::Tensor& like) const {
  return has_pattern() ? like.numel() / run_ : row_blocks_ * column_blocks_;
}

int64_t Contest::places(float sparsity, const at::Tensor& like) const {
  return has_pattern() ? kept_in_run_ : kept_of(sparsity, like.numel() / set_count(like));
}

at::Tensor Contest::winners(const at::Tensor& scores, int64_t count) const {
  if (column_blocks_ == 1) {
    return largest_in_rows(scores.reshape({set_count(scores), -1}), count).view(scores.sizes());
  }
  const at::Tensor by_block = scores.unflatten(1, {column_blocks_, -1}).transpose(0, 1);
  return largest_in_rows(by_block.flatten(1), count)
      .view(by_block.sizes())
      .transpose(0, 1)
      .flatten(1);
}

at::Tensor noise_like(const at::Tensor& like, uint64_t key) {
  constexpr int64_t elements_per_task = 1 << 14;
  const at::Tensor noise = at::empty(like.sizes(), at::kFloat);
  float* const values = noise.mutable_data_ptr<float>();
  at::parallel_for(0, noise.numel(), elements_per_task, [&](int64_t first, int64_t end) {
    for (int64_t index = first; index < end; ++index) {
      values[index] = static_cast<float>(random::unit_interval(random::derive(key, index)));
    }
  });
  return noise.to(like.device());
}

at::Tensor checkerboard_like(const at::Tensor& like, float sparsity) {
  constexpr double margin = 1e-5;
  const double density = 1 - sparsity;
  if (density == 0) {
    return like.new_zeros(like.sizes(), at::kBool);
  }
  const int64_t columns = like.size(-1);
  const int64_t period =
      columns + static_cast<int64_t>(std::ceil((static_cast<double>(columns) / density) + margin)) -
      1;
  const auto shift = static_cast<int64_t>(std::floor((1 / density) - margin));
  const auto count = [&](int64_t end) { return at::arange(end, like.options().dtype(at::kLong)); };
  const at::Tensor rows = count(like.dim() == 2 ? like.size(0) : 1).unsqueeze(1);
  const at::Tensor places = (count(columns) + (rows * shift)).remainder(period).to(at::kFloat);
  const auto kept_before = [&](const at::Tensor& place) {
    return ((place * density) + margin).floor();
  };
  const at::Tensor kept = kept_before(places + 1).ne(kept_before(places));
  return like.dim() == 2 ? kept : kept[0].expand(like.sizes());
}

}  // namespace trainer::transforms
