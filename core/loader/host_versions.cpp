// Apart from the rest, since it is compiled again whenever a header of the SDK changes.
#include "loader/plugin_stamp.h"

namespace trainer {

HostVersions host_versions() {
  return {TRAINER_VERSION, TRAINER_HEADERS_HASH, TRAINER_LIBTORCH_VERSION};
}

}  // namespace trainer
