// The base of optimizers that are written as a formula in plain ATen, and so run on any backend. It
// handles the state, weight decay, skipped updates, and working in pieces that fit a cache.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/Parallel.h>

#include <trainer/api/tensor/device_queue.h>
#include <trainer/sdk/ops/ops.h>

#include "common_options.h"
#include "step.h"

namespace trainer::optimizers {

class Formula : public Optimizer, public Replayable {
 public:
  void* query(std::string_view asked) noexcept final {
    return asked == Replayable::id ? static_cast<Replayable*>(this) : nullptr;
  }

  double base_learning_rate() const final { return rate_; }
  std::optional<double> base_weight_decay() const override { return decay_.strength; }
  bool takes_shards() const final { return true; }

  void declare(const OptimizerSetup& setup) override {
    rate_scale_ = setup.rate_scale;
    for (Parameter* parameter : setup.parameters) {
      add(*parameter, *setup.state);
    }
  }

  void update(const Update& update) override {
    Clock clock(update);
    for (const Entry& entry : entries_) {
      update_in_pieces(entry, update, clock, update.learning_rate);
    }
  }

 protected:
  struct Slot {
    std::string_view name;
    at::ScalarType dtype = at::kFloat;
    /// Empty if the slot is shaped and split like the parameter.
    std::optional<Shape> shape;
  };

  struct Entry {
    Parameter* parameter = nullptr;
    std::map<std::string_view, const at::Tensor*> state;
  };

  static void declare_common(Options& options, double rate) {
    declare_real(options, "lr", "The peak learning rate", rate);
    declare_switch(options, "maximize", "Climb the gradient", false);
  }

  Formula(const Options& options, const WeightDecay& decay)
      : rate_(options.real("lr")), maximizes_(options.boolean("maximize")), decay_(decay) {}
  explicit Formula(const Options& options) : Formula(options, WeightDecay::from(options)) {}

  virtual std::vector<Slot> slots_of(const Parameter& parameter) const = 0;
  /// The elementwise rule; an optimizer that is not elementwise overrides `update`. A scalar slot
  /// must not depend on the elements.
  virtual void apply(Step& step) const = 0;

  const std::vector<Entry>& entries() const { return entries_; }
  const WeightDecay& decay() const { return decay_; }
  /// The learning rate before any schedule.
  double unscheduled_rate() const { return rate_ * rate_scale_; }

  Entry entry_for(Parameter& parameter, StateSlots& slots) const {
    Entry entry{&parameter};
    for (const auto& [name, dtype, shape] : slots_of(parameter)) {
      entry.state[name] = shape ? &slots.beside(parameter, std::string(name), *shape, dtype)
                                : &slots.like(parameter, std::string(name), dtype);
    }
    return entry;
  }

  void add(Parameter& parameter, StateSlots& slots) {
    entries_.push_back(entry_for(parameter, slots));
  }

  at::Tensor multiplier_of(const Update& update) const {
    return maximizes_ ? -update.gradient_multiplier : update.gradient_multiplier;
  }

  /// `view` chooses the piece of each tensor.
  template <class View = std::identity>
  Step begin(const Entry& entry, const Update& update, Clock& clock, const View& view = {}) const {
    Parameter& parameter = *entry.parameter;
    Step step{.weight = view(parameter.master()),
              .gradient = view(parameter.gradient()) * multiplier_of(update),
              .rate = update.learning_rate,
              .decay = decay_.of(parameter, update),
              .clock = &clock};
    for (const auto& [name, tensor] : entry.state) {
      step.state[name] = view(*tensor).to(at::kFloat);
    }
    return step;
  }

  template <class View = std::identity>
  static void commit(const Entry& entry, const Update& update, const Step& step,
                     const View& view = {}, bool with_scalars = true) {
    for (const auto& [name, tensor] : entry.state) {
      if (with_scalars || tensor->dim() > 0) {
        sdk::store_unless(update.skip, view(*tensor), step.state.at(name));
      }
    }
    sdk::store_unless(update.skip, view(entry.parameter->master()), step.weight);
  }

  /// Calls `visit(view, is_last)` for pieces that fit a cache. `view` is as for `begin`.
  template <class Visit>
  static void for_pieces(const Entry& entry, Visit visit) {
    const at::Tensor& master = entry.parameter->master();
    // ATen gives a thread no fewer elements than this, and a core's cache holds a few times as
    // many.
    constexpr int64_t elements_per_thread = 1 << 15;
    const int64_t size = master.is_cpu() ? elements_per_thread * at::get_num_threads() : 1 << 24;
    int64_t first = 0;
    do {
      const auto view = [&](const at::Tensor& tensor) {
        return tensor.dim() == 0 ? tensor : tensor.view(-1).slice(0, first, first + size);
      };
      visit(view, first + size >= master.numel());
    } while ((first += size) < master.numel());
  }

  void update_in_pieces(const Entry& entry, const Update& update, Clock& clock,
                        const at::Tensor& rate) const {
    for_pieces(entry, [&](const auto& view, bool is_last) {
      Step step = begin(entry, update, clock, view);
      step.rate = rate;
      apply(step);
      commit(entry, update, step, view, is_last);
    });
  }

 private:
  double rate_;
  double rate_scale_ = 1;
  bool maximizes_;
  WeightDecay decay_;
  std::vector<Entry> entries_;
};

}  // namespace trainer::optimizers
