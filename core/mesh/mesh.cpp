#include "mesh/mesh.h"

#include <algorithm>
#include <stdexcept>

#include <trainer/api/tensor/group.h>

namespace trainer {
namespace {

constexpr const char* device_name = "device";
constexpr const char* hosts_group = "host";

}  // namespace

/// A group that knows its members before they are connected.
class Mesh::Promised final : public Group {
 public:
  Promised(int rank, int size) : rank_(rank), size_(size) {}

  void fulfil(std::unique_ptr<Group> group) { group_ = std::move(group); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  Wait begin_sum(const at::Tensor& values) override { return connected().begin_sum(values); }
  Wait begin_gather(const at::Tensor& mine, const at::Tensor& all) override {
    return connected().begin_gather(mine, all);
  }
  Wait begin_scatter_sum(const at::Tensor& all, const at::Tensor& mine) override {
    return connected().begin_scatter_sum(all, mine);
  }
  Wait begin_all_to_all(const Parts& outgoing, const Parts& incoming) override {
    return connected().begin_all_to_all(outgoing, incoming);
  }
  Wait begin_send(const at::Tensor& values, int to) override {
    return connected().begin_send(values, to);
  }
  Wait begin_receive(const at::Tensor& values, int from) override {
    return connected().begin_receive(values, from);
  }

 private:
  Group& connected() const {
    if (!group_) {
      throw std::logic_error("a group is used before the workers are connected");
    }
    return *group_;
  }

  int rank_;
  int size_;
  std::unique_ptr<Group> group_;
};

Mesh::Mesh(const MeshShape& shape, World& world)
    : shape_(shape),
      world_(&world),
      devices_(&along({all_axes.begin(), all_axes.end()})),
      hosts_(&hosts_along({all_axes.begin(), all_axes.end()})) {}

Mesh::~Mesh() = default;

Mesh& Mesh::solo() {
  static Mesh mesh({}, solo_world());
  return mesh;
}

Group& Mesh::along(const std::vector<Axis>& axes) {
  return among(device_name, shape_.ranks_along(axes, world_->rank()));
}

Group& Mesh::along(const std::vector<Axis>& axes, const std::vector<int>& stages) {
  std::vector<int> ranks;
  for (const int rank : shape_.ranks_along(axes, world_->rank())) {
    for (const int stage : stages) {
      ranks.push_back(shape_.moved(rank, Axis::pipeline, stage));
    }
  }
  std::ranges::sort(ranks);
  return among(device_name, std::move(ranks));
}

Group& Mesh::hosts_along(const std::vector<Axis>& axes) {
  return among(hosts_group, shape_.ranks_along(axes, world_->rank()));
}

Group& Mesh::among(const std::string& name, std::vector<int> ranks) {
  if (ranks.size() == 1) {
    return solo_group();
  }
  const auto place = static_cast<int>(std::ranges::find(ranks, world_->rank()) - ranks.begin());
  std::unique_ptr<Promised>& group = groups_[{name, ranks}];
  if (!group) {
    group = std::make_unique<Promised>(place, static_cast<int>(ranks.size()));
  }
  return *group;
}

// All workers take their groups in the map's order, so none can wait for another in a circle.
void Mesh::connect(Collectives* collectives) {
  for (const auto& [key, group] : groups_) {
    const auto& [name, ranks] = key;
    group->fulfil(world_->connect(name, ranks, name == hosts_group ? nullptr : collectives));
  }
}

}  // namespace trainer
