// Decides how the weights of a model's sites are held. Call these once nothing more will be frozen,
// and before the parameters are placed.
#pragma once

#include <trainer/api/tensor/model.h>

namespace trainer {

struct WeightFormat {
  at::ScalarType dtype = at::kFloat;
  /// For the hidden matrices. Embeddings and the head then have `dtype`.
  Packing packing = Packing::none;
  /// Routers, and weights with hooks or a rounding, stay in fp32.
  bool is_only_for_matmuls = false;
};

/// See `Parameter::is_held_once`.
void hold_frozen_weights(ModelGraph& graph, const WeightFormat& format);

/// For inference, in which a frozen weight needs no copy in the type of the matmuls. It spares
/// routers, and weights with hooks or a rounding.
void freeze_for_inference(ModelGraph& graph);

/// The same weights, if they train, get masters and gradients in bf16.
void hold_masters_in_bf16(ModelGraph& graph);

/// For masters that are kept in host memory. A weight that trains, and is only ever multiplied,
/// stays on the device in the type of the matmuls, which changes no result.
void hold_only_as_multiplied(ModelGraph& graph, at::ScalarType dtype);

}  // namespace trainer
