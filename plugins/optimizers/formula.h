// The base of optimizers that are written as a formula in plain ATen, and so run on any backend. It
// handles the state, weight decay, skipped updates, and working in pieces that fit a cache.
#pragma once

#include <algorithm>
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
  bool takes_bf16_masters() const final { return true; }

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
    /// If set, it is rounded stochastically, and bytes stand for that moment's packing.
    std::optional<sdk::NoiseFor> moment;
  };

  struct Held {
    const at::Tensor* tensor = nullptr;
    std::optional<sdk::NoiseFor> moment;
  };

  struct Entry {
    Parameter* parameter = nullptr;
    std::map<std::string_view, Held> state;

    sdk::Stored stored(std::string_view name) const {
      const auto& [tensor, moment] = state.at(name);
      return moment ? sdk::Stored::moment(*tensor, *parameter, *moment) : sdk::Stored{*tensor};
    }
    sdk::Noise noise(const Update& update, std::optional<sdk::NoiseFor> use) const {
      return use ? sdk::Noise::of(*parameter, update.count, *use) : sdk::Noise();
    }
  };

  /// Some rows of a parameter's tensors, or some elements of a vector's.
  struct Piece {
    int64_t first;
    int64_t count;
    /// The elements before it.
    int64_t offset;

    static Piece whole() { return {0, -1, 0}; }
    at::Tensor operator()(const at::Tensor& tensor) const {
      if (count < 0 || tensor.dim() == 0) {
        return tensor;
      }
      return (tensor.dim() > 2 ? tensor.flatten(0, -2) : tensor).slice(0, first, first + count);
    }
    sdk::Stored operator()(sdk::Stored stored) const {
      stored.tensor = (*this)(stored.tensor);
      return stored;
    }
  };

  /// For an optimizer that has declared `declare_moment_dtypes`.
  static Slot moment_slot(const Options& options, const Parameter& parameter, std::string_view name,
                          sdk::NoiseFor moment) {
    if (options.is("state_dtype", "fp32")) {
      const bool is_narrow =
          moment == sdk::NoiseFor::first_moment && options.is("first_moment_dtype", "bf16");
      return {name, is_narrow ? at::kBFloat16 : at::kFloat};
    }
    if (!options.is("first_moment_dtype", "fp32")) {
      options.refuse("first_moment_dtype",
                     "state_dtype covers both moments; leave out one of the two");
    }
    if (parameter.shape().size() < 2) {
      return {name};
    }
    // Rows that are shorter than a block would grow by being packed.
    const bool packs =
        options.is("state_dtype", "int8") && parameter.shape().back() >= packed_block;
    return {.name = name, .dtype = packs ? at::kByte : at::kBFloat16, .moment = moment};
  }

  static void declare_common(Options& options, double rate) {
    declare_real(options, "lr", "The peak learning rate", rate);
    declare_switch(options, "maximize", "Maximize the loss instead of minimizing it", false);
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
    for (const auto& [name, dtype, shape, moment] : slots_of(parameter)) {
      const std::string key(name);
      if (moment && dtype == at::kByte) {
        entry.state[name] = {&slots.packed_like(parameter, key, sdk::packing_for(*moment)), moment};
      } else {
        entry.state[name] = {shape ? &slots.beside(parameter, key, *shape, dtype)
                                   : &slots.like(parameter, key, dtype),
                             moment};
      }
    }
    return entry;
  }

  void add(Parameter& parameter, StateSlots& slots) {
    entries_.push_back(entry_for(parameter, slots));
  }

  at::Tensor multiplier_of(const Update& update) const {
    return maximizes_ ? -update.gradient_multiplier : update.gradient_multiplier;
  }

  Step begin(const Entry& entry, const Update& update, Clock& clock,
             const Piece& piece = Piece::whole()) const {
    Parameter& parameter = *entry.parameter;
    Step step{.weight = piece(parameter.master()).to(at::kFloat),
              .gradient = piece(parameter.gradient()).to(at::kFloat) * multiplier_of(update),
              .rate = update.learning_rate,
              .decay = decay_.of(parameter, update),
              .clock = &clock};
    for (const auto& [name, held] : entry.state) {
      const sdk::Stored stored = piece(entry.stored(name));
      if (stored.packing == Packing::none) {
        step.state[name] = stored.values();
      } else {
        step.state[name] = step.weight.new_empty(stored.sizes());
        update.ops->run(sdk::WeightedSums{{{.target = {step.state[name]}, .first = stored}}});
      }
    }
    return step;
  }

  static void commit(const Entry& entry, const Update& update, const Step& step,
                     const Piece& piece = Piece::whole(), bool with_scalars = true) {
    const auto store = [&](const sdk::Stored& whole, const at::Tensor& values,
                           std::optional<sdk::NoiseFor> use) {
      if (!use || whole.tensor.scalar_type() == at::kFloat) {
        sdk::store_unless(update.skip, piece(whole.tensor), values);
        return;
      }
      sdk::Noise noise = entry.noise(update, use);
      noise.first += piece.offset;
      update.ops->run(sdk::WeightedSums{
          {{.target = piece(whole), .first = {values}, .noise = noise}}, update.skip});
    };
    for (const auto& [name, held] : entry.state) {
      if (with_scalars || held.tensor->dim() > 0) {
        store(entry.stored(name), step.state.at(name), held.moment);
      }
    }
    store({entry.parameter->master()}, step.weight, sdk::NoiseFor::weight);
  }

  /// Calls `visit(piece, is_last)` for pieces that fit a cache.
  template <class Visit>
  static void for_pieces(const Entry& entry, Visit visit) {
    const at::Tensor& master = entry.parameter->master();
    // ATen gives a thread no fewer elements than this, and a core's cache holds a few times as
    // many.
    constexpr int64_t elements_per_thread = 1 << 15;
    const int64_t size = master.is_cpu() ? elements_per_thread * at::get_num_threads() : 1 << 24;
    const int64_t columns = master.dim() > 1 ? std::max<int64_t>(1, master.size(-1)) : 1;
    const int64_t rows = (size + columns - 1) / columns;
    int64_t first = 0;
    do {
      visit(Piece{first, rows, first * columns}, (first + rows) * columns >= master.numel());
    } while ((first += rows) * columns < master.numel());
  }

  void update_in_pieces(const Entry& entry, const Update& update, Clock& clock,
                        const at::Tensor& rate) const {
    for_pieces(entry, [&](const Piece& piece, bool is_last) {
      Step step = begin(entry, update, clock, piece);
      step.rate = rate;
      apply(step);
      commit(entry, update, step, piece, is_last);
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
