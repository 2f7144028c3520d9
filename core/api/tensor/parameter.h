// A model's parameter: its master weights, its gradient, and how it is sharded over workers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <trainer/api/packing.h>
#include <trainer/api/state.h>

namespace trainer {

class Group;
class OpTable;

/// What a parameter is for. Weight decay and default filters go by this, never by its name.
enum class Role { embedding, attention, mlp_input, mlp_output, head, norm, bias, other, router };

/// Fills `values` with a parameter's elements from `first` on, in C order. `key` stands for the
/// seed and the name; the result must not depend on how the elements are cut into calls.
using Initializer = std::function<void(uint64_t key, int64_t first, std::span<float> values)>;

/// A form of a weight that a backend computes with: cast, packed or gathered.
class ComputeCopy {
 public:
  virtual ~ComputeCopy() = default;
};

/// The handle that ops, optimizers and transforms take. It is declared first, and has tensors only
/// once the host has allocated it.
class Parameter {
 public:
  Parameter(std::string name, Shape shape, Role role, Initializer initializer);
  /// A handle on all `members`, stacked by rows; see ModelGraph::fuse.
  explicit Parameter(std::vector<Parameter*> members);
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;

  const std::string& name() const { return name_; }
  /// The shape over all workers. Weights are [out, in].
  const Shape& shape() const { return shape_; }
  Role role() const { return role_; }

  /// Lets tensor parallelism cut the parameter along this axis.
  Parameter& split_along(int64_t axis);
  std::optional<int64_t> split_axis() const { return split_axis_; }
  /// Says that its first axis counts experts, so that expert parallelism cuts it into equal parts.
  Parameter& split_by_experts() {
    is_split_by_experts_ = true;
    return *this;
  }
  bool is_split_by_experts() const { return is_split_by_experts_; }
  /// For an unsplit parameter that each tensor-parallel worker applies to its own part of the
  /// activations, such as its heads. The workers' gradients are then summed.
  void share_among_parts() { is_shared_among_parts_ = true; }
  bool is_shared_among_parts() const { return is_shared_among_parts_; }

  /// Multiplies its learning rate, as muP needs, unless the user gives its group a scale.
  void scale_rate(double scale) { rate_scale_ = scale; }
  double rate_scale() const { return rate_scale_; }

  /// In place of the optimizer's update, each element moves by `rate` against the sign of its
  /// gradient. That need not be the loss's, and counts in no norm.
  void step_by_sign(double rate) { sign_rate_ = rate; }
  /// 0 unless `step_by_sign` was called.
  double sign_rate() const { return sign_rate_; }

  /// Before allocation only. A frozen parameter gets no gradient and no optimizer state.
  void freeze();
  /// A fused handle is trainable if any of its members is.
  bool trainable() const;

  /// Maps the `slice`, in fp32, to values of the same shape. All of the `shards` call it together.
  using Rounding = std::function<at::Tensor(const at::Tensor&, const OpTable&)>;
  /// Before allocation only. Blocks then compute with the rounded master, on any backend's fused
  /// path, and its gradient counts as the master's. It replaces an earlier rounding.
  void round_with(Rounding rounding);

  /// Whether this worker's stage of the pipeline uses it. If not, it gets no tensors.
  bool is_here() const;
  /// What this worker computes with: all of it, unless tensor or expert parallelism has cut it.
  const Slice& part() const { return part_; }
  /// What this worker keeps and updates: some rows of `part`, or all of them.
  const Slice& slice() const { return slice_; }
  /// The workers that keep the other slices.
  Group& shards() const { return *shards_; }
  /// Joins the shards' tensors, each shaped like its `slice`. All of them must call it.
  at::Tensor whole(const at::Tensor& shard) const;
  /// The view of `slice` in a tensor of the whole `shape`.
  at::Tensor slice_of(at::Tensor whole) const;

  /// The master weights, outside autograd. They are the `part` while a block that uses them runs,
  /// and otherwise the `slice`. They are fp32, except that the weight of a site may have 16 bits,
  /// and a frozen one may be packed. Their memory may move between the forward and the backward
  /// pass. Call `mark_written` after changing them.
  const at::Tensor& master() const;
  /// Unless it is `none`, the master holds bytes.
  Packing packing() const { return packing_; }
  /// The values in each row of the master, whether it is packed or not.
  int64_t columns() const;

  void mark_written();
  /// Rises with every `mark_written`; a compute copy made at another version is stale.
  uint64_t version() const;
  /// A slot that belongs to the backend.
  std::unique_ptr<ComputeCopy>& compute_copy() { return compute_copy_; }
  /// A frozen weight, or one in 16 bits, is held only once: a backend converts it for each use, if
  /// it must.
  bool is_held_once() const { return held_once_as_.has_value(); }

  /// The master, unpacked, for plain ATen code. Autograd adds its gradient into `gradient()`.
  at::Tensor value();

  /// The sum of this step's gradients, shaped like the master. It is in `gradient_type`.
  const at::Tensor& gradient();
  /// fp32, unless `precision.master_dtype` says otherwise.
  at::ScalarType gradient_type() const { return gradient_type_; }

  struct GradientTarget {
    at::Tensor tensor;
    /// The tensor holds leftovers: the caller must set every element, not add to it.
    bool overwrite;
  };
  /// For a fused backward that can store as cheaply as it adds. It saves clearing the gradient.
  GradientTarget gradient_target();

  /// Empty unless this is a fused handle.
  const std::vector<Parameter*>& members() const { return members_; }

  // For the host.
  const Initializer& initializer() const { return initializer_; }
  /// Assigns this worker's shard. Until it is called, the worker has the whole parameter.
  void place(Slice part, Slice slice, Group& shards);
  void place_elsewhere() { is_here_ = false; }
  /// `gradient` is undefined for a frozen parameter.
  void bind(at::Tensor master, at::Tensor gradient);
  /// The tensors of the `part`, where that is more than the `slice`. The gradient's storage may be
  /// without memory, and then gets it on first use.
  void bind_gathered(at::Tensor master, at::Tensor gradient);
  /// Chooses between the two bindings, and drops the compute copy.
  void show_gathered(bool gathered);
  void hold_once(at::ScalarType dtype, at::ScalarType gradient_type = at::kFloat);
  void hold_packed(Packing packing);
  /// The type in which the master is stored.
  at::ScalarType stored_type() const;
  /// Empty unless `round_with` was called.
  const Rounding& rounding() const { return rounding_; }
  /// Makes `master` return this tensor in place of the stored one, until it gets an undefined one.
  void show_instead(at::Tensor other) { stand_in_ = std::move(other); }
  /// Makes the gradient read as zero, without touching its memory yet.
  void discard_gradient();

 private:
  struct Binding {
    at::Tensor master;
    at::Tensor gradient;
    at::Tensor leaf;
    /// A fused handle ignores this, and asks its members.
    bool gradient_discarded = true;
  };

  std::string name_;
  Shape shape_;
  Role role_;
  Initializer initializer_;
  std::optional<int64_t> split_axis_;
  bool is_split_by_experts_ = false;
  bool is_shared_among_parts_ = false;
  bool frozen_ = false;
  std::optional<at::ScalarType> held_once_as_;
  at::ScalarType gradient_type_ = at::kFloat;
  Packing packing_ = Packing::none;
  double rate_scale_ = 1;
  double sign_rate_ = 0;
  Rounding rounding_;
  std::vector<Parameter*> members_;

  bool is_here_ = true;
  Slice part_;
  Slice slice_;
  Group* shards_;
  Binding kept_;
  Binding gathered_;
  Binding* shown_ = &kept_;
  at::Tensor stand_in_;
  std::unique_ptr<ComputeCopy> compute_copy_;
  uint64_t version_ = 0;
};

}  // namespace trainer
