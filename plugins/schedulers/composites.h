// The schedulers that are made of others, which may come from any plugin.
#pragma once

#include <memory>

#include <trainer/api/error.h>

#include "curve.h"

namespace trainer::schedulers {

class Composite : public Starting {
 public:
  double start_value(double base) const final { return start_of(0, base); }

 protected:
  static void declare_phases(Options& options, const char* help) {
    options.declare_tables("phase", help).kind = Kind::scheduler;
  }

  explicit Composite(const Options& options) : entries_(&options.tables("phase")) {
    for (const Tables::Entry& entry : options.tables("phase")) {
      phases_.push_back(entry.create<Scheduler>());
    }
    if (phases_.empty()) {
      throw Refusal(std::format("{0} has no phases; add tables [[{0}.phase]], each with a `name`",
                                options.section()));
    }
  }

  const std::vector<std::unique_ptr<Scheduler>>& phases() const { return phases_; }

  const Options& options_of(size_t phase) const { return *(*entries_)[phase].component_options; }

  double start_of(size_t phase, double base) const {
    if (const auto* ours = dynamic_cast<const Starting*>(phases_[phase].get())) {
      return ours->start_value(base);
    }
    const Options& own = options_of(phase);
    return own.find("start") != nullptr && own.value("start").holds<double>() ? own.real("start")
                                                                              : base;
  }

 private:
  const std::vector<Tables::Entry>* entries_;
  std::vector<std::unique_ptr<Scheduler>> phases_;
};

class Sequence final : public Composite {
 public:
  static void declare_options(Options& options) {
    declare_updates(options, "milestones", "The update counts at which the next phase begins")
        .list()
        .by_default_from("the sums of the phases' steps");
    declare_phases(
        options,
        "The phases, in order; each counts its steps from 0, and the last continues to the end");
  }

  explicit Sequence(Options& options) : Composite(options) {
    if (options.has("milestones")) {
      milestones_ = read_milestones(options, false);
      if (milestones_.size() + 1 != phases().size()) {
        options.refuse("milestones", std::format("give {}, one fewer than there are phases",
                                                 phases().size() - 1));
      }
    }
    for (size_t index = milestones_.size(); index + 1 < phases().size(); ++index) {
      const std::optional<int64_t> steps = phases()[index]->length();
      if (!steps) {
        throw Refusal(
            std::format("{} has no end, so the next phase would never begin; give it "
                        "`steps`, or give {}.milestones",
                        options.tables("phase")[index].options->section(), options.section()));
      }
      milestones_.push_back(after(begin_of(index), *steps));
    }
  }

  std::optional<int64_t> length() const override {
    const std::optional<int64_t> last = phases().back()->length();
    return last ? std::optional(after(begin_of(milestones_.size()), *last)) : std::nullopt;
  }

  void start(const SchedulerSetup& setup) override {
    for (size_t index = 0; index < phases().size(); ++index) {
      const int64_t end = index < milestones_.size() ? milestones_[index] : setup.run_steps;
      phases()[index]->start(
          {.run_steps = std::max<int64_t>(1, end - begin_of(index)), .is_outermost = false});
    }
  }

  double value(int64_t applied, double base) const override {
    const int64_t index = passed(milestones_, applied);
    return phases()[index]->value(applied - begin_of(index), base);
  }

 private:
  static int64_t after(int64_t begin, int64_t steps) {
    return begin + std::min(steps, INT64_MAX - begin);
  }

  int64_t begin_of(size_t phase) const { return phase == 0 ? 0 : milestones_[phase - 1]; }

  std::vector<int64_t> milestones_;
};

class Chain final : public Composite {
 public:
  static void declare_options(Options& options) {
    declare_phases(options,
                   "The first phase gives the value; each other multiplies it by its own value "
                   "divided by its start");
  }

  explicit Chain(Options& options) : Composite(options) {}

  std::optional<int64_t> length() const override { return phases().front()->length(); }

  void start(const SchedulerSetup& setup) override {
    for (const auto& phase : phases()) {
      phase->start({.run_steps = setup.run_steps, .is_outermost = false});
    }
    for (size_t index = 1; index < phases().size(); ++index) {
      if (start_of(index, 1) == 0) {
        throw Refusal(std::format(
            "{0} begins at 0, and in a chain its value is divided by that; give another {0}.start, "
            "and use a warm-up to rise from 0",
            options_of(index).section()));
      }
    }
  }

  double value(int64_t applied, double base) const override {
    double product = phases().front()->value(applied, base);
    for (size_t index = 1; index < phases().size(); ++index) {
      const double own_base = start_of(index, base) != 0 ? base : 1;
      product *= phases()[index]->value(applied, own_base) / start_of(index, own_base);
    }
    return product;
  }
};

}  // namespace trainer::schedulers
