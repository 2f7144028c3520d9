#include <trainer/api/plugin.h>

#include "compression.h"
#include "lora.h"
#include "selective_grad.h"
#include "sparsity.h"

TRAINER_PLUGIN(registry) {
  namespace transforms = trainer::transforms;
  registry.add<transforms::Lora>("lora",
                                 "LoRA: freezes the model, and trains low-rank adapters; with "
                                 "precision.frozen_dtype=nf4 it is QLoRA");
  registry.add<transforms::Sparsity>("sparsity", "Prunes weights, once or on a schedule");
  registry.add<transforms::Compression>("compression",
                                        "Computes with weights in a microscaling format");
  registry.add<transforms::SelectiveGrad>("selective_grad",
                                          "Trains only the outliers of each weight");
}
