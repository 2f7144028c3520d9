#include "assembly/storage_formats.h"

#include <algorithm>
#include <format>

#include <trainer/api/error.h>

#include "assembly/auto_options.h"
#include "network/network.h"
#include "update/transforms.h"
#include "update/updater.h"

namespace trainer {

void choose_formats_to_train(const Assembly& assembly, at::ScalarType dtype) {
  Options& precision = assembly.configuration().core("precision");
  ModelGraph& graph = assembly.network().graph();
  hold_frozen_weights(graph, resolve_frozen_dtype(precision, graph));
  const bool has_bf16_masters = precision.is("master_dtype", "bf16");
  if (has_bf16_masters) {
    if (!assembly.updater().takes_bf16_masters()) {
      precision.refuse(
          "master_dtype",
          "this optimizer needs fp32 master weights; choose another, or leave this out");
    }
    if (dtype != at::kBFloat16 && !assembly.backend().memory().is_host()) {
      precision.refuse("master_dtype", "on a GPU it needs precision.dtype=bf16");
    }
    hold_masters_in_bf16(graph);
    if (std::ranges::count(graph.parameters(), at::kBFloat16, &Parameter::gradient_type) == 0) {
      precision.warn_of_no_effect("master_dtype", "where no layer's own matrix is trained");
    }
  }
  if (assembly.updater().offloads()) {
    if (assembly.backend().memory().is_host()) {
      assembly.configuration()
          .core("optimizer")
          .refuse("offload", "on a CPU the state is in host memory anyway, so leave this out");
    }
    assembly.network().offload_optimizer();
    if (!has_bf16_masters) {
      hold_only_as_multiplied(graph, dtype);
    }
  }
}

void choose_formats_to_infer(const Assembly& assembly, at::ScalarType dtype) {
  Options& precision = assembly.configuration().core("precision");
  ModelGraph& graph = assembly.network().graph();
  // Generation is as fast as it can read the weights, and has no use for fp32 ones beside copies.
  const bool is_chosen = precision.was_set("frozen_dtype");
  if (!is_chosen && (assembly.purpose() != Purpose::generation || dtype == at::kFloat)) {
    return;
  }
  // A transform may count on the weights that it left trainable being in fp32.
  if (assembly.transforms().members().empty()) {
    freeze_for_inference(graph);
  }
  WeightFormat format = is_chosen ? resolve_frozen_dtype(precision, graph) : WeightFormat{dtype};
  format.is_only_for_matmuls = true;
  hold_frozen_weights(graph, format);
}

void check_state_formats(const Assembly& assembly) {
  assembly.network().check_packed_slots();
  if (!assembly.network().has_packed_slots() && !assembly.updater().offloads()) {
    return;
  }
  for (const Transforms::Member& member : assembly.transforms().members()) {
    if (!member.transform->leaves_updates_alone()) {
      throw Refusal(std::format(
          "the transform {} may change the weights and the optimizer's state at each update, "
          "which rules out optimizer.offload and a state in 8 bits; a state in bf16 works with it",
          member.name));
    }
  }
}

}  // namespace trainer
