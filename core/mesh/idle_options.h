// Warns of options that can have no effect on this mesh or on this kind of device.
#pragma once

#include "config/configuration.h"
#include "mesh/mesh_shape.h"

namespace trainer {

/// Checks [mesh], [elastic] and [profile]. `shape` is the mesh with no replica missing.
void warn_of_idle_mesh_options(Configuration& configuration, const MeshShape& shape,
                               bool is_on_cpu);

}  // namespace trainer
