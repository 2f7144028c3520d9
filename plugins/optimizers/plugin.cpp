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
  registry.add<Adadelta>(
      "adadelta", "Adadelta: scales gradients by the ratio of recent updates to recent gradients");
  registry.add<Adafactor>("adafactor",
                          "Adafactor: factors each matrix's second moment into rows and columns");
  registry.add<Adagrad>("adagrad",
                        "Adagrad: divides by the square root of the sum of all squared gradients");
  registry.add<Adam>("adam", "Adam, with weight decay added to the gradient");
  registry.add<AdamPax>("adam_pax", "AdamW that stores its moments with their bias corrected");
  registry.add<Adamax>("adamax", "Adam with the infinity norm in place of the second moment");
  registry.add<AdamW>("adamw", "Adam with decoupled weight decay");
  registry.add<Asgd>("asgd", "Averaged SGD, which keeps an average of the weights");
  registry.add<Lamb>("lamb", "LAMB: Adam with each tensor's update scaled by a trust ratio");
  registry.add<Lion>("lion", "Lion: updates by the sign of an interpolated momentum");
  registry.add<Muon>("muon", "Orthogonalized momentum for hidden matrices, AdamW for the rest");
  registry.add<NAdam>("nadam", "Adam with Nesterov's momentum");
  registry.add<RAdam>("radam", "Rectified Adam, which corrects the variance of the early updates");
  registry.add<RmsProp>("rmsprop", "RMSprop: divides by the root mean square of recent gradients");
  registry.add<Rprop>("rprop",
                      "Resilient backpropagation: a step size per element, which grows while the "
                      "gradient keeps its sign");
  registry.add<Sgd>("sgd", "Stochastic gradient descent, with optional momentum");
}
