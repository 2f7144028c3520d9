#include "interleaved_experts.h"

#include <optional>
#include <utility>

#include <trainer/sdk/checkpoint/rearranged.h>

namespace trainer::hf {
namespace {

/// Maps the interleaved form to the plain one. `array` has either, and gives nothing if it is no
/// stack of experts.
std::optional<sdk::TensorMapping> mapping_to_plain(const StoredArray& array, bool is_transposed,
                                                   bool array_is_plain) {
  const std::string& name = array.path.front();
  const bool is_bias = name.ends_with(".experts.gate_up_proj_bias");
  const int64_t parts = is_bias || name.ends_with(".experts.gate_up_proj") ? 2 : 1;
  if ((parts == 1 && !name.ends_with(".experts.down_proj")) ||
      array.shape.size() != (is_bias ? 2 : 3)) {
    return std::nullopt;
  }
  Shape plain = array.shape;
  const bool swaps = is_transposed && !is_bias;
  if (swaps && !array_is_plain) {
    std::swap(plain[1], plain[2]);
  }
  if (plain[1] % parts != 0) {
    return std::nullopt;
  }
  using Axis = std::vector<size_t>;
  constexpr size_t expert = 0;
  constexpr size_t part = 1;
  constexpr size_t channel = 2;
  constexpr size_t input = 3;
  sdk::TensorMapping mapping{.extents = {plain[0], parts, plain[1] / parts},
                             .from = {array.path, {Axis{expert}, Axis{channel, part}}},
                             .to = {array.path, {Axis{expert}, Axis{part, channel}}}};
  if (!is_bias) {
    mapping.extents.push_back(plain[2]);
    mapping.from.axes.push_back({input});
    mapping.to.axes.push_back({input});
  }
  if (swaps) {
    std::swap(mapping.from.axes[1], mapping.from.axes[2]);
  }
  return mapping;
}

std::unique_ptr<CheckpointReader> in_other_form(CheckpointReader& source, bool is_transposed,
                                                bool source_is_plain) {
  auto view = std::make_unique<sdk::Rearranged>(source);
  for (const StoredArray& array : source.arrays()) {
    if (const auto to_plain = mapping_to_plain(array, is_transposed, source_is_plain)) {
      const sdk::TensorMapping mapping = source_is_plain ? to_plain->reversed() : *to_plain;
      view->add({array.path, array.dtype, mapping.box_in(mapping.to).extent}, {mapping});
    } else {
      view->add_copy(array, array.path, array.dtype);
    }
  }
  return view;
}

}  // namespace

std::unique_ptr<CheckpointReader> with_plain_stacks(CheckpointReader& source, bool is_transposed) {
  return in_other_form(source, is_transposed, /*source_is_plain=*/false);
}

std::unique_ptr<CheckpointReader> with_interleaved_stacks(CheckpointReader& source) {
  return in_other_form(source, /*is_transposed=*/true, /*source_is_plain=*/true);
}

}  // namespace trainer::hf
