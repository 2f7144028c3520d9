#include "selective_grad.h"

#include <functional>
#include <utility>

namespace trainer::transforms {
namespace {

at::Tensor outliers_of(const at::Tensor& weight) {
  constexpr double deviations = 2.25;
  const at::Tensor sizes = weight.to(at::kFloat).abs();
  if (sizes.size(0) == 1) {
    return sizes.new_zeros(sizes.sizes(), at::kBool);  // One row has no deviation.
  }
  return sizes.ge(
      sizes.std(at::IntArrayRef{0}, /*unbiased=*/true, /*keepdim=*/true).mul(deviations));
}

}  // namespace

void SelectiveGrad::declare_options(Options& options) {
  Filter::declare(options).by_default_from("the matrices of attention and of the MLPs");
  options.declare("init_method", OptionType::choice, "How the elements to train are chosen")
      .words({"outlier"})
      .by_default("outlier");
}

void* SelectiveGrad::query(std::string_view asked) noexcept {
  if (asked == AroundUpdate::id) {
    return static_cast<AroundUpdate*>(this);
  }
  return asked == Replayable::id ? static_cast<Replayable*>(this) : nullptr;
}

void SelectiveGrad::declare(const TransformSetup& setup) {
  std::vector<Parameter*> trainable = setup.graph->parameters();
  std::erase_if(trainable, std::not_fn(&Parameter::trainable));
  parameters_ = choose(setup.namesakes, trainable, "parameter that can be trained");
  masks_ = declare_masks(parameters_, "requires_grad", *setup.state);
}

std::string SelectiveGrad::summary() const {
  return "the outliers of " + list_briefly(names_of(parameters_));
}

void SelectiveGrad::start(const TransformStep& /*step*/, bool restored) {
  trained_ = those_trained(those_here(masks_));
  if (restored) {
    return;
  }
  for (const auto& [parameter, mask] : those_here(masks_)) {
    mask->copy_(parameter->slice_of(outliers_of(parameter->whole(parameter->master()))));
  }
}

// As zeros, the other elements neither decay nor count in a norm of the whole tensor.
void SelectiveGrad::before_update(const TransformStep& step) {
  before_.clear();
  for (const Masked& one : trained_) {
    before_.push_back(one.parameter->master().clone());
  }
  mask_weights(trained_, step);
}

void SelectiveGrad::after_update(const TransformStep& step) {
  mask_weights(trained_, step, std::exchange(before_, {}));
}

}  // namespace trainer::transforms
