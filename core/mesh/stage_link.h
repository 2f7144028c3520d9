// Carries tensors between neighbouring stages of the pipeline.
#pragma once

#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/model.h>

#include "mesh/mesh.h"

namespace trainer {

/// A device takes its messages strictly in turn, so two neighbours must send and receive in one
/// order, as if each send waited for its receive.
class StageLink {
 public:
  /// `neighbour` is 1 for the next stage, or -1 for the one before.
  StageLink(Mesh& mesh, int neighbour, c10::Device device);

  bool exists() const { return stage_ >= 0 && stage_ < values_->size(); }

  /// Any of the tensors may be undefined.
  [[nodiscard]] Group::Wait begin_send(const Tensors& tensors) const;
  Tensors receive() const;

 private:
  /// The types and sizes go ahead between the hosts, so that no device is waited for.
  Group* headers_;
  Group* values_;
  int stage_;
  c10::Device device_;
};

}  // namespace trainer
