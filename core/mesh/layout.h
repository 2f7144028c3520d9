// Which worker holds which blocks, and which slice of each parameter.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/model.h>

#include "mesh/mesh.h"

namespace trainer {

struct Placement {
  /// The stages of the pipeline that use the parameter, in rising order.
  std::vector<int> stages;
  bool split_by_tensor = false;
  bool split_by_fsdp = false;
  /// The workers that keep the same slice and see other tokens, or use it in another stage. Null if
  /// the parameter is not here.
  Group* summed_over = nullptr;
  /// Among the workers that keep the same slice, this one saves it and counts it in the norm.
  bool is_representative = false;
};

class Layout {
 public:
  /// Places every parameter. Throws a Refusal if the mesh does not fit the model.
  Layout(const ModelGraph& graph, Mesh& mesh);

  /// These return the blocks and the parameters of this worker's stage.
  const std::vector<const Block*>& blocks() const { return blocks_; }
  const std::vector<Parameter*>& parameters() const { return parameters_; }
  /// Whether an earlier stage has something to train.
  bool trains_before() const { return trains_before_; }

  /// The block's parameters, with each fused handle in place of its members.
  std::vector<Parameter*> handles_of(const Block& block) const;
  /// A fused handle has the placement of its first member.
  const Placement& of(const Parameter& parameter) const;

 private:
  void assign_stages(const ModelGraph& graph, const Mesh& mesh);
  void place(Parameter& parameter, Mesh& mesh, int representing_replica);

  std::vector<const Block*> blocks_;
  std::vector<Parameter*> parameters_;
  bool trains_before_ = false;
  const ModelGraph* graph_;
  /// The key is the name, which a parameter shares with its gathered copy.
  std::map<std::string, Placement> placements_;
};

/// A fused handle's members, or the parameter itself.
std::vector<Parameter*> members_of(Parameter& handle);

/// Returns the sizes of the parameter's `part`, or of a fused handle's members together.
Shape part_sizes(Parameter& handle);

}  // namespace trainer
