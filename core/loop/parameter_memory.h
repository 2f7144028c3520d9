// Gives declared parameters and state their tensors and first values.
#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/model.h>
#include <trainer/api/tensor/state_slots.h>

namespace trainer {

/// The members of a fused handle lie back to back, in masters and in gradients.
void allocate_parameters(const ModelGraph& graph, c10::Device device, bool with_gradients,
                         Group& shards);

/// Each element depends only on the seed, the parameter's name and its own position.
void initialise_parameter(Parameter& parameter, uint64_t seed);

/// The tensors that one optimizer or transform has declared.
class DeclaredSlots final : public StateSlots {
 public:
  struct Slot {
    StatePath path;
    Shape shape;
    at::ScalarType dtype;
    /// What it is split like; null if it is replicated.
    const Parameter* parameter;
    at::Tensor tensor;
  };

  explicit DeclaredSlots(StatePath root) : root_(std::move(root)) {}

  const at::Tensor& like(Parameter& parameter, std::string name, at::ScalarType dtype) override;
  const at::Tensor& replicated(StatePath path, Shape shape, at::ScalarType dtype) override;

  /// After the parameters.
  void allocate(c10::Device device);
  const std::deque<Slot>& slots() const { return slots_; }

 private:
  const at::Tensor& declare(Slot slot);

  StatePath root_;
  std::deque<Slot> slots_;
  std::set<StatePath> paths_;
};

/// Throws for a type that the state tree cannot hold.
DType stored_dtype(at::ScalarType dtype);

}  // namespace trainer
