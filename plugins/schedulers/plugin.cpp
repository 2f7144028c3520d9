#include <trainer/api/plugin.h>

#include "composites.h"
#include "cycles.h"
#include "decays.h"
#include "glides.h"

TRAINER_PLUGIN(registry) {
  using namespace trainer::schedulers;
  registry.add<Chain>("chain",
                      "Its first phase, times how far each other has moved from its start");
  registry.add<Constant>("constant", "One value, after an optional warm-up");
  registry.add<Cosine>("cosine", "A linear warm-up, then half a cosine down to a floor");
  registry.add<CosineAnnealing>("cosine_annealing", "A cosine that falls to 0, and climbs again");
  registry.add<CosineRestarts>("cosine_restarts", "Half a cosine down to 0, again and again");
  registry.add<Cyclic>("cyclic", "Straight up to a peak and down, again and again");
  registry.add<Exponential>("exponential", "Multiplied by a factor in each period, smoothly");
  registry.add<InverseSqrt>("inverse_sqrt", "Falls with the root of the updates made");
  registry.add<InverseTime>("inverse_time", "Falls with a power of the updates made");
  registry.add<Linear>("linear", "A straight line from one value to another");
  registry.add<MultiStep>("multi_step", "Multiplied by a factor at each milestone");
  registry.add<Multiplicative>("multiplicative", "Multiplied by a factor at each update");
  registry.add<OneCycle>("one_cycle", "Up to a peak, and then far down");
  registry.add<Piecewise>("piecewise", "The next of some values at each milestone");
  registry.add<Polynomial>("polynomial", "From one value to another along a power");
  registry.add<Sequence>("sequence", "Its phases, one after the other");
  registry.add<Stepwise>("step", "Multiplied by a factor after each period");
  registry.add<Wsd>("wsd", "A warm-up, a stable stretch, and a decay at the end");
}
