// One source file includes every optimizer, since each file pays for LibTorch's headers.
#include <trainer/api/plugin.h>

#include "adafactor.h"
#include "adam.h"
#include "adam_relatives.h"
#include "descent.h"
#include "lamb.h"
#include "muon.h"
#include "root_scaled.h"

TRAINER_PLUGIN(registry) {
  using namespace trainer::optimizers;
  registry.add<Adadelta>("adadelta",
                         "Steps as large as the recent ones, over the recent gradients");
  registry.add<Adafactor>("adafactor", "Keeps second moments for rows and columns only");
  registry.add<Adagrad>("adagrad", "Divides by the root of all squared gradients so far");
  registry.add<Adam>("adam", "Adam, with weight decay added to the gradient");
  registry.add<AdamPax>("adam_pax", "AdamW that stores its moments with their bias corrected");
  registry.add<Adamax>("adamax", "Adam with a fading maximum for its second moment");
  registry.add<AdamW>("adamw", "Adam with decoupled weight decay");
  registry.add<Asgd>("asgd", "Gradient descent that keeps an average of the weights");
  registry.add<Lamb>("lamb", "Adam's direction, at a length in proportion to each tensor");
  registry.add<Lion>("lion", "The sign of an interpolated momentum");
  registry.add<Muon>("muon", "Orthogonalized momentum for hidden matrices, AdamW for the rest");
  registry.add<NAdam>("nadam", "Adam with Nesterov's momentum");
  registry.add<RAdam>("radam", "Adam that trusts its second moment only as that settles");
  registry.add<RmsProp>("rmsprop", "Divides by the root of the recent squared gradients");
  registry.add<Rprop>("rprop", "A step size for each element, which grows while the sign holds");
  registry.add<Sgd>("sgd", "Gradient descent, with optional momentum");
}
