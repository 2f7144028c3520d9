#include <stdexcept>

#include <trainer/api/plugin.h>

TRAINER_PLUGIN(registry) {
  static_cast<void>(registry);
  throw std::runtime_error("no licence was found");
}
