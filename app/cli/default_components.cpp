#include "cli/default_components.h"

#include <unistd.h>

#include <string>

#include <trainer/api/error.h>
#include <trainer/api/log.h>

#include "cli/other_names.h"

namespace trainer {
namespace {

std::string cuda_or_cpu(Catalog& catalog) {
  // These are the driver's devices on Linux and WSL. Without them CUDA's libraries are not loaded.
  if (::access("/dev/nvidiactl", F_OK) != 0 && ::access("/dev/dxg", F_OK) != 0) {
    return "cpu";
  }
  try {
    const ComponentFactory& factory = catalog.load(Kind::backend, "cuda");
    Options defaults("backend");
    factory.declare(defaults);
    factory.create(defaults);
    return "cuda";
  } catch (const Refusal& refusal) {
    log::warning(std::string("this machine seems to have a GPU, but the run is on the CPU: ") +
                 refusal.what());
    return "cpu";
  }
}

}  // namespace

DefaultComponents default_components() {
  return {.names = {{Kind::model, "decoder"},
                    {Kind::data, "files"},
                    {Kind::objective, "next_token"},
                    {Kind::optimizer, "adamw"},
                    {Kind::scheduler, "cosine"},
                    {Kind::checkpointer, "orbax"}},
          .implied = {{Kind::scheduler, "phase", "sequence"}},
          .choose_backend = cuda_or_cpu,
          .portable_backend = "reference",
          .if_missing =
              {{"backend:cuda",
                "this build has no CUDA backend; `./dev run --backend=cuda` builds one that has"}},
          .advice_for_key = advice_for_key};
}

}  // namespace trainer
