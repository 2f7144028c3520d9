#pragma once

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <trainer/api/tensor/group.h>

#include "config/core_options.h"
#include "mesh/mesh.h"

namespace trainer::testing {

/// One worker's view of a mesh that has no other.
class PretendWorker final : public World {
 public:
  PretendWorker(const MeshShape& shape, int rank) : rank_(rank), mesh_(shape, *this) {}

  Mesh& mesh() { return mesh_; }

  int rank() const override { return rank_; }
  int workers() const override { return mesh_.devices().size(); }
  int local_rank() const override { return rank_; }
  int local_workers() const override { return workers(); }
  size_t bytes_sent() const override { return 0; }

  std::vector<std::string> exchange(std::string_view /*key*/, std::string /*message*/) override {
    throw std::logic_error("there is nobody to exchange with");
  }
  std::vector<std::string> exchange_among(const std::vector<int>& /*ranks*/, std::string_view key,
                                          std::string message) override {
    return exchange(key, std::move(message));
  }
  std::unique_ptr<Group> connect(const std::string& name, const std::vector<int>& /*ranks*/,
                                 Collectives* /*collectives*/) override {
    return make_group(name);
  }

  std::function<std::unique_ptr<Group>(const std::string& name)> make_group;

 private:
  int rank_;
  Mesh mesh_;
};

inline MeshShape shape_of(const std::vector<std::pair<Axis, int64_t>>& sizes, int workers) {
  Options options("mesh");
  std::ranges::find(core_sections(), "mesh", &CoreSection::name)->declare(options);
  for (const auto& [axis, size] : sizes) {
    options.set(name_of(axis), size, "a test");
  }
  return {options, workers};
}

}  // namespace trainer::testing
