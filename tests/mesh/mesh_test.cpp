// What can be told of a mesh without starting its workers.
#include <fstream>
#include <map>
#include <random>

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <nlohmann/json.hpp>

#include "mesh/context_order.h"
#include "mesh/layout.h"
#include "mesh/sequence_cutter.h"
#include "mesh/stages.h"
#include "pretend_world.h"
// After LibTorch's headers.
#include "messages.h"
#include "testing.h"

namespace trainer::testing {
namespace {

using enum Axis;

at::Tensor table_of(const nlohmann::json& rows) {
  Tensors tensors;
  for (const auto& row : rows) {
    tensors.push_back(at::tensor(row.get<std::vector<int64_t>>()).unsqueeze(0));
  }
  return at::cat(tensors);
}

TEST_CASE("the axis that is -1 takes the workers that remain") {
  CHECK(shape_of({}, 6).size(data) == 6);
  CHECK(shape_of({{tensor, 2}, {pipeline, 3}}, 24).size(data) == 4);
  CHECK(shape_of({{data, 2}, {fsdp, -1}}, 8).size(fsdp) == 4);
  CHECK(shape_of({{fsdp, -1}}, 8).size(fsdp) == 8);

  check_mentions(refusal_of([] { shape_of({{tensor, 4}}, 6); }), {"multiple of 4", "has 6"});
  check_mentions(refusal_of([] { shape_of({{data, 2}, {fsdp, 2}}, 8); }), {"needs 4", "has 8"});
  check_mentions(refusal_of([] { shape_of({{data, -1}, {fsdp, -1}}, 4); }), {"only one"});
  check_mentions(refusal_of([] { shape_of({{context, 0}}, 4); }), {"mesh.context", "at least 1"});
}

TEST_CASE("tensor is the innermost axis, and data the outermost") {
  const MeshShape shape = shape_of({{fsdp, 3}, {tensor, 2}}, 12);
  CHECK(shape.ranks_along({tensor}, 9) == std::vector{8, 9});
  CHECK(shape.ranks_along({fsdp}, 9) == std::vector{7, 9, 11});
  CHECK(shape.ranks_along({tensor, data}, 9) == std::vector{2, 3, 8, 9});
}

TEST_CASE("the workers' spans, side by side, are MaxText's reordered rows") {
  const auto golden = nlohmann::json::parse(std::ifstream(fixture("maxtext/context_reorder.json")));
  REQUIRE(golden.at("cases").size() == 9);
  for (const auto& example : golden.at("cases")) {
    INFO(example.at("name").get<std::string>());
    const int workers = example.at("options").at("context_parallel_size");
    const int64_t length = example.at("options").at("max_target_length");
    if (example.at("expected").contains("error")) {
      check_mentions(refusal_of([&] { context_order(workers, true, length); }), {"mesh.context"});
      continue;
    }
    const auto& given = example.at("inputs").at("batch");
    const Batch whole{.tokens = table_of(given.at("inputs")),
                      .targets = table_of(given.at("targets")),
                      .weights = table_of(given.at("targets_segmentation")),
                      .positions = table_of(given.at("inputs_position")),
                      .row_keys = at::zeros({std::ssize(given.at("inputs"))}, at::kLong)};
    for (const auto& [name, table] :
         {std::pair("inputs", &Batch::tokens), std::pair("targets", &Batch::targets),
          std::pair("targets_segmentation", &Batch::weights),
          std::pair("inputs_position", &Batch::positions)}) {
      Tensors parts;
      for (int rank = 0; rank < workers; ++rank) {
        PretendWorker worker(shape_of({{context, workers}}, workers), rank);
        const Batch mine = cut_sequences(whole, context_order(workers, true, length),
                                         worker.mesh().along({context}));
        parts.push_back((mine.*table).view({whole.tokens.size(0), -1}));
      }
      CHECK(at::cat(parts, 1).equal(table_of(example.at("expected").at("batch").at(name))));
    }
  }
}

TEST_CASE("a large head gets a stage with fewer layers") {
  const std::vector<int64_t> costs{1, 10, 10, 10, 10, 10, 10, 20};
  CHECK(cut_into_stages(costs, 1) == std::vector<size_t>{0, 8});
  CHECK(cut_into_stages(costs, 2) == std::vector<size_t>{0, 5, 8});
  CHECK(cut_into_stages(costs, 4) == std::vector<size_t>{0, 3, 5, 7, 8});
  CHECK(cut_into_stages(costs, 8) == std::vector<size_t>{0, 1, 2, 3, 4, 5, 6, 7, 8});
}

// Three blocks, of which the first and the last share a table.
void declare_random_model(ModelGraph& graph, uint64_t seed) {
  std::mt19937_64 choices(seed);
  const auto size = [&](int64_t least) { return least + static_cast<int64_t>(choices() % 40); };
  graph.allow_tensor_split();
  graph.allow_context_split();
  Parameter* table = nullptr;
  for (const std::string name : {"a", "b", "c"}) {
    Block& block = graph.add_block(name);
    graph.add_parameter(block, name + ".norm", {size(1) / 8 + 1}, Role::norm, {});
    graph.add_parameter(block, name + ".up", {size(5), 3}, Role::mlp_input, {}).split_along(0);
    graph.add_parameter(block, name + ".down", {size(1), size(5)}, Role::mlp_output, {})
        .split_along(1);
    if (name == "a") {
      table = &graph.add_parameter(block, "table", {size(5) * size(1), 2}, Role::embedding, {})
                   .split_along(0);
    } else if (name == "c") {
      graph.add_site(block, "head", SiteKind::linear, *table, nullptr);
    }
  }
}

TEST_CASE("on any mesh, each element has exactly one representative") {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    INFO(seed);
    std::mt19937_64 choices(seed);
    std::vector<std::pair<Axis, int64_t>> sizes;
    int workers = 1;
    for (const Axis axis : all_axes) {
      sizes.emplace_back(axis, 1 + (choices() % (axis == context || axis == expert ? 2 : 3)));
      workers *= static_cast<int>(sizes.back().second);
    }
    std::map<std::string, at::Tensor> counts;
    for (int rank = 0; rank < workers; ++rank) {
      PretendWorker worker(shape_of(sizes, workers), rank);
      ModelGraph graph(8);
      declare_random_model(graph, seed);
      graph.allow_expert_split();
      graph.add_parameter(*graph.blocks().back(), "experts", {6, 7, 2}, Role::mlp_input, {})
          .split_by_experts()
          .split_along(1);
      const Layout layout(graph, worker.mesh());
      for (const Parameter* parameter : graph.parameters()) {
        at::Tensor box =
            counts.try_emplace(parameter->name(), at::zeros(parameter->shape())).first->second;
        for (int64_t axis = 0; axis < box.dim(); ++axis) {
          box = box.narrow(axis, parameter->slice().start[axis], parameter->slice().extent[axis]);
        }
        REQUIRE(box.numel() > 0);
        box.add_(layout.of(*parameter).is_representative ? 1 : 0);
      }
    }
    for (const auto& entry : counts) {
      CHECK_MESSAGE(entry.second.eq(1).all().item<bool>(), entry.first);
    }
  }
}

}  // namespace
}  // namespace trainer::testing
