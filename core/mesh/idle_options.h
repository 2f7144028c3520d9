#pragma once

#include "config/configuration.h"
#include "mesh/mesh_shape.h"

namespace trainer {

/// Warns of the options of [mesh], [elastic] and [profile] that can have no effect on this mesh,
/// with no replica missing, or on this kind of device.
void warn_of_idle_mesh_options(Configuration& configuration, const MeshShape& shape,
                               bool is_on_cpu);

}  // namespace trainer
