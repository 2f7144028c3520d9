#include "mesh/mesh_shape.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <optional>
#include <string>

#include <trainer/api/error.h>

namespace trainer {

std::string_view name_of(Axis axis) {
  constexpr std::array<std::string_view, all_axes.size()> names{"data",   "pipeline", "fsdp",
                                                                "expert", "context",  "tensor"};
  return names.at(static_cast<size_t>(axis));
}

MeshShape::MeshShape(Options& mesh, int workers) {
  const auto is_open = [&](Axis axis) { return mesh.integer(name_of(axis)) == -1; };
  if (!mesh.was_set("data") && std::ranges::count_if(all_axes, is_open) > 1) {
    mesh.set("data", 1, "since another axis is -1");
  }

  std::optional<Axis> open;
  double product = 1;  // Several large axes would overflow an integer.
  std::string factors;
  for (const Axis axis : all_axes) {
    const int64_t given = mesh.integer(name_of(axis));
    if (given == 0) {
      mesh.refuse(name_of(axis), "an axis has at least 1 worker, or -1 for all that remain");
    }
    if (given == -1 && open) {
      mesh.refuse(name_of(axis),
                  std::format("only one axis may be, and so is mesh.{}", name_of(*open)));
    }
    if (given == -1) {
      open = axis;
    } else if (given > 1) {
      product *= static_cast<double>(given);
      factors += std::format("{}mesh.{} = {}", factors.empty() ? "" : ", ", name_of(axis), given);
    }
  }
  if (open ? std::fmod(workers, product) != 0 : product != workers) {
    throw Refusal(
        std::format("the mesh ({}) needs {}{:.0f} worker{}, and this run has {}; change --workers "
                    "or the mesh{}",
                    factors.empty() ? "every axis 1" : factors, open ? "a multiple of " : "",
                    product, product > 1 ? "s" : "", workers,
                    open ? "" : ", where mesh.data=-1 takes the workers that remain"));
  }
  if (open) {
    mesh.set(name_of(*open), static_cast<int64_t>(workers / product), "the workers that remain");
  }
  for (const Axis axis : all_axes) {
    sizes_.at(static_cast<size_t>(axis)) = static_cast<int>(mesh.integer(name_of(axis)));
  }
}

MeshShape MeshShape::shrunk_to(int workers) const {
  MeshShape shape = *this;
  shape.sizes_.at(static_cast<size_t>(Axis::data)) = workers / stride(Axis::data);
  return shape;
}

int MeshShape::stride(Axis axis) const {
  int inner = 1;
  for (const Axis other : all_axes) {
    inner *= other > axis ? size(other) : 1;
  }
  return inner;
}

std::vector<int> MeshShape::ranks_along(const std::vector<Axis>& axes, int rank) const {
  std::vector<int> ranks{rank};
  for (const Axis axis : axes) {
    std::vector<int> more;
    for (const int from : ranks) {
      for (int to = 0; to < size(axis); ++to) {
        more.push_back(moved(from, axis, to));
      }
    }
    ranks = std::move(more);
  }
  std::ranges::sort(ranks);
  return ranks;
}

}  // namespace trainer
