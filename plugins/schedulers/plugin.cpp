#include <trainer/api/plugin.h>

#include "composites.h"
#include "cycles.h"
#include "decays.h"
#include "glides.h"

TRAINER_PLUGIN(registry) {
  using namespace trainer::schedulers;
  registry.add<Chain>(
      "chain",
      "Chains schedules: the first phase, multiplied by each other phase relative to its start");
  registry.add<Constant>("constant", "A constant learning rate, after an optional warm-up");
  registry.add<Cosine>("cosine", "A linear warm-up, then cosine decay to a minimum learning rate");
  registry.add<CosineAnnealing>("cosine_annealing",
                                "Cosine annealing to 0, which then rises again");
  registry.add<CosineRestarts>("cosine_restarts", "Cosine annealing to 0, with warm restarts");
  registry.add<Cyclic>("cyclic",
                       "A cyclic learning rate: linearly up to a peak and down, repeatedly");
  registry.add<Exponential>("exponential", "Exponential decay, by a factor per period");
  registry.add<InverseSqrt>("inverse_sqrt", "Inverse square root decay");
  registry.add<InverseTime>("inverse_time", "Inverse time decay, with a power of the update count");
  registry.add<Linear>("linear", "A linear change from one value to another");
  registry.add<MultiStep>("multi_step", "Step decay: multiplies by a factor at each milestone");
  registry.add<Multiplicative>("multiplicative", "Multiplies by a factor at each update");
  registry.add<OneCycle>("one_cycle",
                         "The one-cycle policy: up to a peak, then down to far below the start");
  registry.add<Piecewise>("piecewise", "Piecewise constant: a new value at each milestone");
  registry.add<Polynomial>("polynomial", "Polynomial decay from one value to another");
  registry.add<Sequence>("sequence", "Runs several schedules one after the other");
  registry.add<Stepwise>("step", "Step decay: multiplies by a factor after each period");
  registry.add<Wsd>(
      "wsd",
      "Warm-up, stable, decay: a constant learning rate between a warm-up and a final decay");
}
