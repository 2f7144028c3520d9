// One worker's place in the mesh, and the groups that it belongs to.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "mesh/mesh_shape.h"
#include "world/world.h"

namespace trainer {

/// Groups are asked for while a run is declared, and can be used once `connect` has returned.
class Mesh {
 public:
  Mesh(const MeshShape& shape, World& world);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh();

  static Mesh& solo();

  const MeshShape& shape() const { return shape_; }
  World& world() const { return *world_; }
  int size(Axis axis) const { return shape_.size(axis); }
  int index(Axis axis) const { return shape_.index(axis, world_->rank()); }

  /// The sequences of a step are divided among the workers along `data`, `fsdp` and `expert`.
  int data_parallel_size() const { return size(Axis::data) * shape_.in_step(); }
  int data_parallel_rank() const {
    return (index(Axis::data) * shape_.in_step()) + (index(Axis::fsdp) * size(Axis::expert)) +
           index(Axis::expert);
  }

  /// Returns the group along these axes, for tensors on the device.
  Group& along(const std::vector<Axis>& axes);
  /// Returns such a group that also spans these stages of the pipeline.
  Group& along(const std::vector<Axis>& axes, const std::vector<int>& stages);
  /// Returns the group along these axes, for tensors on the host.
  Group& hosts_along(const std::vector<Axis>& axes);

  Group& devices() const { return *devices_; }
  Group& hosts() const { return *hosts_; }

  /// Every worker calls it. `collectives` may be null.
  void connect(Collectives* collectives);

 private:
  class Promised;

  Group& among(const std::string& name, std::vector<int> ranks);

  MeshShape shape_;
  World* world_;
  std::map<std::pair<std::string, std::vector<int>>, std::unique_ptr<Promised>> groups_;
  Group* devices_;
  Group* hosts_;
};

}  // namespace trainer
