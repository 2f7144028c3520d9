// Which worker sits where in the mesh.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include <trainer/api/options.h>

namespace trainer {

/// The axes are listed outermost first, so that a replica's ranks are consecutive, and the axes
/// with the most traffic stay within a host.
enum class Axis : uint8_t { data, pipeline, fsdp, expert, context, tensor };

inline constexpr std::array all_axes{Axis::data,   Axis::pipeline, Axis::fsdp,
                                     Axis::expert, Axis::context,  Axis::tensor};

/// Returns the name of the axis's option in `[mesh]`.
std::string_view name_of(Axis axis);

class MeshShape {
 public:
  /// The default shape has one worker.
  MeshShape() = default;
  /// Settles the axis that is -1. Throws a Refusal if the axes do not multiply to `workers`.
  MeshShape(Options& mesh, int workers);

  /// Returns this shape with only as many replicas as these workers make.
  MeshShape shrunk_to(int workers) const;

  int size(Axis axis) const { return sizes_.at(static_cast<size_t>(axis)); }
  int index(Axis axis, int rank) const { return rank / stride(axis) % size(axis); }
  /// The workers of a replica that get other sequences, yet run each micro-batch together.
  int in_step() const { return size(Axis::fsdp) * size(Axis::expert); }
  /// The rank that differs from `rank` only in having this index.
  int moved(int rank, Axis axis, int to) const {
    return rank + ((to - index(axis, rank)) * stride(axis));
  }
  /// The ranks that differ from `rank` only along these axes, in rising order.
  std::vector<int> ranks_along(const std::vector<Axis>& axes, int rank) const;

 private:
  int stride(Axis axis) const;

  std::array<int, all_axes.size()> sizes_{1, 1, 1, 1, 1, 1};
};

}  // namespace trainer
