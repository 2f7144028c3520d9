// A constant learning rate, and then inverse square root decay.
#include <algorithm>
#include <cmath>

#include <trainer/api/plugin.h>
#include <trainer/api/scheduler.h>

namespace {

class MyPlugin final : public trainer::Scheduler {
 public:
  static void declare_options(trainer::Options& options) {
    options
        .declare("hold_steps", trainer::OptionType::integer,
                 "The updates before the learning rate decays")
        .by_default(100)
        .at_least(1);
  }

  explicit MyPlugin(trainer::Options& options) : hold_(options.real("hold_steps")) {}

  void start(const trainer::SchedulerSetup& /*setup*/) override {}

  // It depends only on its arguments, so a resumed run gets the same learning rates.
  double value(int64_t applied, double base) const override {
    return base * std::sqrt(hold_ / std::max(hold_, static_cast<double>(applied)));
  }

 private:
  double hold_;
};

}  // namespace

TRAINER_PLUGIN(registry) {
  registry.add<MyPlugin>("my_plugin", "A constant learning rate, then inverse square root decay");
}
