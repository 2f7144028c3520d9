#include <trainer/sdk/checkpoint/tiling.h>

#include <algorithm>
#include <format>
#include <string_view>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/box.h>

namespace trainer::sdk {
namespace {

constexpr int nobody = -1;

[[noreturn]] void badly_divided(const StoredArray& array, std::string_view fault) {
  throw Error(std::format(
      "the workers' slices do not tile {} {}: {}; change the plugin that divides this state",
      describe(array.path), describe(array.shape), fault));
}

std::vector<int64_t> edges_along(size_t axis, int64_t length,
                                 std::span<const Tiling::Piece> pieces) {
  std::vector<int64_t> edges{0, length};
  for (const auto& [rank, slice] : pieces) {
    edges.push_back(slice.start[axis]);
    edges.push_back(slice.start[axis] + slice.extent[axis]);
  }
  std::ranges::sort(edges);
  return {edges.begin(), std::ranges::unique(edges).begin()};
}

}  // namespace

Tiling::Tiling(const StoredArray& array, std::span<const Piece> pieces)
    : dtype_(array.dtype), shape_(array.shape), grid_(Slice::whole(shape_)) {
  for (const auto& [rank, slice] : pieces) {
    if (!lies_within(slice, shape_)) {
      badly_divided(array, std::format("rank {} has {} at {}", rank, describe(slice.extent),
                                       describe(slice.start)));
    }
  }
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    edges_.push_back(edges_along(axis, shape_[axis], pieces));
    grid_.extent[axis] = std::ssize(edges_.back()) - 1;
  }
  holders_.assign(static_cast<size_t>(element_count(grid_.extent)), nobody);
  for (const Piece& piece : pieces) {
    Shape end = piece.slice.start;
    std::ranges::transform(end, piece.slice.extent, end.begin(), std::plus());
    Slice tiles{.start = tile_at(piece.slice.start), .extent = tile_at(end)};
    std::ranges::transform(tiles.extent, tiles.start, tiles.extent.begin(), std::minus());
    for_each_point(tiles, [&](const Shape& tile) {
      int& holder = holders_[offset_in(grid_, tile)];
      if (holder != nobody) {
        badly_divided(array, std::format("ranks {} and {} both save the element {}", holder,
                                         piece.rank, describe(box_of(tile).start)));
      }
      holder = piece.rank;
    });
  }
  for_each_point(grid_, [&](const Shape& tile) {
    if (holders_[offset_in(grid_, tile)] == nobody) {
      badly_divided(array, "none saves the element " + describe(box_of(tile).start));
    }
  });
}

Shape Tiling::tile_at(const Shape& point) const {
  Shape tile(point.size());
  for (size_t axis = 0; axis < point.size(); ++axis) {
    tile[axis] = std::ranges::upper_bound(edges_[axis], point[axis]) - edges_[axis].begin() - 1;
  }
  return tile;
}

Slice Tiling::box_of(const Shape& tile) const {
  Slice box{.start = tile, .extent = tile};
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    const auto edge = edges_[axis].begin() + tile[axis];
    box.start[axis] = edge[0];
    box.extent[axis] = edge[1] - edge[0];
  }
  return box;
}

int Tiling::holder_of(const Shape& point) const {
  return holders_[offset_in(grid_, tile_at(point))];
}

void Tiling::for_each_tile(const std::function<void(const Slice&, int)>& visit) const {
  for_each_point(grid_,
                 [&](const Shape& tile) { visit(box_of(tile), holders_[offset_in(grid_, tile)]); });
}

}  // namespace trainer::sdk
