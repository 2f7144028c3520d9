// One source file includes every optimizer, since each file pays for LibTorch's headers.
#include <trainer/api/plugin.h>

#include "adamw.h"
#include "sgd.h"

TRAINER_PLUGIN(registry) {
  registry.add<trainer::optimizers::AdamW>("adamw", "Adam with decoupled weight decay");
  registry.add<trainer::optimizers::Sgd>("sgd", "Gradient descent, with optional momentum");
}
