// Declares the cuda backend in a build without CUDA, for the manual's reference of options.
#include <trainer/api/error.h>
#include <trainer/api/plugin.h>

#include "../../../../plugins/cuda/options.h"

TRAINER_PLUGIN(registry) {
  registry.add_component(trainer::Kind::backend, "cuda", trainer::cuda::summary,
                         trainer::cuda::declare_gpu_options,
                         [](trainer::Options& /*options*/) -> std::unique_ptr<trainer::Component> {
                           throw trainer::Refusal("this plugin only declares the options");
                         });
}
