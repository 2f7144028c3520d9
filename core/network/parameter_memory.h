// Gives declared parameters their first values, and declared state its tensors.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <trainer/api/packed_arrays.h>
#include <trainer/api/tensor/parameter.h>
#include <trainer/api/tensor/state_slots.h>

namespace trainer {

/// Each element depends only on the seed, the parameter's name and its own position.
/// `master` is the parameter's own, or one that is kept elsewhere.
void initialise_parameter(Parameter& parameter, const at::Tensor& master, uint64_t seed);

/// Refuses a parameter whose rows tensor parallelism would cut within a packed block.
void require_whole_blocks(const Parameter& parameter, int tensor_parts, std::string_view option);

/// The tensors that one optimizer or transform has declared.
class DeclaredSlots final : public StateSlots {
 public:
  struct Slot {
    StatePath path;
    Shape shape;
    at::ScalarType dtype;
    /// The parameter that the slot is split like, or null if the slot is replicated.
    const Parameter* parameter;
    at::Tensor tensor;
    /// `path` and `shape` are those of the packed array.
    Packing packing = Packing::none;

    bool is_here() const { return parameter == nullptr || parameter->is_here(); }
    Slice slice() const {
      return parameter != nullptr ? packed(parameter->slice(), packing) : Slice::whole(shape);
    }
  };

  /// `owner` keeps the `replicated` ones apart from those of others under this root.
  DeclaredSlots(StatePath root, StatePath owner)
      : root_(std::move(root)), owner_(std::move(owner)) {}

  const at::Tensor& like(Parameter& parameter, std::string name, at::ScalarType dtype) override;
  const at::Tensor& beside(Parameter& parameter, std::string name, Shape shape,
                           at::ScalarType dtype) override;
  const at::Tensor& replicated(StatePath path, Shape shape, at::ScalarType dtype) override;
  const at::Tensor& packed_like(Parameter& parameter, const std::string& name,
                                Packing packing) override;

  /// Skips the slots that have a tensor already.
  void allocate(c10::Device device);
  const std::deque<Slot>& slots() const { return slots_; }
  std::deque<Slot>& slots() { return slots_; }
  /// Matches by name, which a parameter shares with its gathered copy.
  std::vector<const Slot*> slots_like(const Parameter& parameter) const;

 private:
  const at::Tensor& declare(Slot slot);

  StatePath root_;
  StatePath owner_;
  std::deque<Slot> slots_;
  std::set<StatePath> paths_;
  std::map<std::string, std::vector<const Slot*>> by_parameter_;
};

/// Throws for a type that the state tree cannot hold.
DType stored_dtype(at::ScalarType dtype);

}  // namespace trainer
