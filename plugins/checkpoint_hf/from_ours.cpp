#include <format>
#include <map>
#include <set>
#include <utility>

#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/elements.h>

#include "config.h"
#include "interleaved_experts.h"
#include "layout.h"
#include "weights.h"

namespace trainer::hf {
namespace {

using ArraysByPath = std::map<StatePath, const StoredArray*>;

ArraysByPath model_arrays(const CheckpointReader& ours) {
  ArraysByPath arrays;
  bool has_transforms = false;
  for (const StoredArray& array : ours.arrays()) {
    has_transforms = has_transforms || array.path.front() == "transforms";
    // The layer for multi-token prediction serves only training.
    if (array.path.front() == "model" && !array.path.back().starts_with("mtp.")) {
      arrays[array.path] = &array;
    }
  }
  if (has_transforms) {
    log::warning("the state 'transforms' is left out of the Hugging Face model");
  }
  return arrays;
}

void take_weight(ArraysByPath& left, const std::string& name, const Shape& shape) {
  const auto found = left.extract({"model", name});
  if (!found) {
    refuse_export("it has no model/" + name);
  }
  const StoredArray& array = *found.mapped();
  if (array.shape != shape || !sdk::is_real(array.dtype)) {
    refuse_export(std::format("model/{} is {} {}, but its options make it floats of the shape {}",
                              name, name_of(array.dtype), describe(array.shape), describe(shape)));
  }
}

}  // namespace

DType shared_dtype(const CheckpointReader& ours) {
  std::set<DType> types;
  for (const StoredArray& array : ours.arrays()) {
    if (array.path.front() == "model") {
      types.insert(array.dtype);
    }
  }
  return types.size() == 1 && size_of(*types.begin()) > 1 ? *types.begin() : DType::float32;
}

TheirWeights from_ours(CheckpointReader& ours, const ExportedModel& model, DType dtype) {
  ArraysByPath left = model_arrays(ours);
  TheirWeights theirs;
  auto view = std::make_unique<sdk::Rearranged>(ours);
  for (const Weight& weight : weights_of(model.decoder, model.naming)) {
    // Rounding this one would change which experts are chosen.
    const bool is_choice_bias = weight.theirs.ends_with(".e_score_correction_bias");
    StoredArray array{
        {weight.theirs}, is_choice_bias ? DType::float32 : dtype, weight.their_shape()};
    if (weight.is_only_theirs) {
      theirs.zeros.push_back(std::move(array));
      continue;
    }
    std::vector<sdk::TensorMapping> mappings;
    for (size_t part = 0; part < weight.ours.size(); ++part) {
      if (weight.expert.value_or(0) == 0) {
        take_weight(left, weight.ours[part].name, weight.ours[part].shape);
      }
      mappings.push_back(weight.mapping(part, array.path));
      mappings.back().scale = model.folded_scale(weight.ours[part].name);
    }
    view->add(std::move(array), std::move(mappings));
  }
  if (!left.empty()) {
    refuse_export("no family has a place for " + describe(left.begin()->first));
  }
  theirs.view = std::move(view);
  if (const Family* family = family_of(model.written.config);
      family != nullptr && family->interleaves_experts) {
    theirs.plain_form = std::exchange(theirs.view, with_interleaved_stacks(*theirs.view));
  }
  return theirs;
}

}  // namespace trainer::hf
