// What an optimizer's formula is given: a parameter's weight, gradient and state, and the clock.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include <ATen/TensorOperators.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/where.h>

#include <trainer/api/tensor/optimizer.h>

#include "weight_decay.h"

namespace trainer::optimizers {

/// The numbers that all parameters of an update share, as float64 scalars on the device.
class Clock {
 public:
  explicit Clock(const Update& update) : count_(update.count.to(at::kDouble)) {}

  /// The number of this update, counted from 1.
  const at::Tensor& count() const { return count_; }
  /// 1 in the first update, and then 0.
  at::Tensor is_first() const { return count_.eq(1).to(at::kDouble); }
  /// 1 - beta ^ (count + ahead)
  const at::Tensor& correction(double beta, int ahead = 0) {
    at::Tensor& known = corrections_[{beta, ahead}];
    if (!known.defined()) {
      known = 1 - at::pow(beta, count_ + ahead);
    }
    return known;
  }

 private:
  at::Tensor count_;
  std::map<std::pair<double, int>, at::Tensor> corrections_;
};

/// One update of a parameter, or of a piece of one. A formula assigns new tensors to the weight and
/// the state, and never writes into those that it was given, so the update can still be dropped.
struct Step {
  at::Tensor weight;
  /// Unscaled and clipped.
  at::Tensor gradient;
  /// By the names under which it is stored, in fp32.
  std::map<std::string_view, at::Tensor> state;
  at::Tensor rate;
  Decay decay;
  Clock* clock = nullptr;

  at::Tensor& operator[](std::string_view name) { return state.at(name); }

  /// Stored state begins as zeros; this gives a slot another value in the first update.
  at::Tensor& starting_at(std::string_view name, double value) {
    return (*this)[name] = (*this)[name] + (clock->is_first() * value).to(at::kFloat);
  }

  /// Takes `value` into the running mean of that name.
  const at::Tensor& average(std::string_view name, const at::Tensor& value, double beta) {
    return (*this)[name] = (*this)[name].lerp(value, 1 - beta);
  }

  /// The direction, plus the decay times the weight.
  at::Tensor with_decay(const at::Tensor& direction) const {
    if (decay.scheduled.defined()) {
      return direction.addcmul(weight, decay.scheduled, decay.factor);
    }
    return decay.factor == 0 ? direction : direction.add(weight, decay.factor);
  }

  void add_decay_to_gradient() { gradient = with_decay(gradient); }
  void descend(const at::Tensor& direction) { weight = weight.addcmul(direction, rate, -1); }
};

}  // namespace trainer::optimizers
