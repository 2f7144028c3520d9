#include <trainer/api/tensor/parameter.h>

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include <c10/core/GradMode.h>

#include <trainer/api/tensor/group.h>
#include <trainer/api/tensor/packed_tensors.h>

namespace trainer {
namespace {

// Adding zeros to integers changes no bit, as it would of a negative zero.
at::Tensor as_integers(const at::Tensor& values) {
  return values.flatten().view(values.element_size() % 4 == 0 ? at::kInt : at::kByte);
}

}  // namespace

Parameter::Parameter(std::string name, Shape shape, Role role, Initializer initializer)
    : name_(std::move(name)),
      shape_(std::move(shape)),
      role_(role),
      initializer_(std::move(initializer)),
      part_(Slice::whole(shape_)),
      slice_(part_),
      shards_(&solo_group()) {}

Parameter::Parameter(std::vector<Parameter*> members)
    : Parameter(members.at(0)->name(), members.at(0)->shape(), members.at(0)->role(), {}) {
  for (const Parameter* member : std::span(members).subspan(1)) {
    Shape same_rows = member->shape();
    same_rows.at(0) = shape_.at(0);
    if (same_rows != shape_) {
      throw std::invalid_argument(
          std::format("cannot fuse {} with {}: only their first extents may differ", member->name(),
                      members[0]->name()));
    }
    shape_[0] += member->shape()[0];
    name_ += "+" + member->name();
  }
  part_ = slice_ = Slice::whole(shape_);
  members_ = std::move(members);
}

Parameter& Parameter::split_along(int64_t axis) {
  split_axis_ = axis;
  return *this;
}

void Parameter::freeze() {
  if (kept_.master.defined()) {
    throw std::logic_error(std::format("{} is frozen after the model is allocated", name()));
  }
  frozen_ = true;
  std::ranges::for_each(members(), &Parameter::freeze);
}

bool Parameter::trainable() const {
  return members().empty() ? !frozen_ : std::ranges::any_of(members(), &Parameter::trainable);
}

void Parameter::round_with(Rounding rounding) {
  if (kept_.master.defined() || !members().empty()) {
    throw std::logic_error(
        std::format("{} is fused or allocated, so it cannot be rounded", name()));
  }
  rounding_ = std::move(rounding);
}

bool Parameter::is_here() const {
  return members().empty() ? is_here_ : members().front()->is_here();
}

at::Tensor Parameter::whole(const at::Tensor& shard) const {
  if (shards().size() == 1) {
    return shard;
  }
  at::Tensor joined = shard.new_zeros(shape());
  slice_of(joined).copy_(shard);
  shards().sum(as_integers(joined));
  return joined;
}

at::Tensor Parameter::slice_of(at::Tensor whole) const {
  for (int64_t axis = 0; axis < whole.dim(); ++axis) {
    whole = whole.narrow(axis, slice().start[axis], slice().extent[axis]);
  }
  return whole;
}

const at::Tensor& Parameter::master() const {
  if (!shown_->master.defined()) {
    throw std::logic_error(
        std::format("{} is used {}", name(),
                    is_here() ? "before the model is allocated, or by a block that does not list it"
                              : "on a worker whose stage of the pipeline does not have it"));
  }
  return stand_in_.defined() && shown_ == &kept_ ? stand_in_ : shown_->master;
}

int64_t Parameter::columns() const {
  return (members().empty() ? this : members().front())->part().extent.back();
}

void Parameter::mark_written() {
  ++version_;
  std::ranges::for_each(members(), &Parameter::mark_written);
}

uint64_t Parameter::version() const {
  uint64_t sum = version_;
  for (const Parameter* member : members()) {
    sum += member->version();
  }
  return sum;
}

at::Tensor Parameter::value() {
  if (packing_ != Packing::none) {
    return unpacked(master(), packing_, columns());
  }
  if (!trainable() || !c10::GradMode::is_enabled()) {
    return master();
  }
  at::Tensor& leaf = shown_->leaf;
  if (!leaf.defined()) {
    // `variable_data` shares the memory but not the version counter, which the neighbours in a
    // fused buffer would otherwise bump.
    leaf = master().variable_data().requires_grad_(true);
    leaf.mutable_grad() = shown_->gradient;
    // Not sooner, since a sharded model has room for one block's gradients only.
    leaf.register_hook([this](const at::Tensor&) { gradient(); });
  }
  return leaf;
}

const at::Tensor& Parameter::gradient() {
  if (const GradientTarget target = gradient_target(); target.overwrite) {
    target.tensor.zero_();
  }
  return shown_->gradient;
}

Parameter::GradientTarget Parameter::gradient_target() {
  Binding& shown = *shown_;
  if (!shown.gradient.defined()) {
    throw std::logic_error(
        std::format("{} has no gradient: it is frozen, not training or not here", name()));
  }
  if (const c10::Storage& storage = shown.gradient.storage(); storage.data() == nullptr) {
    storage.set_data_ptr_noswap(storage.allocator()->allocate(storage.nbytes()));
  }
  if (members().empty()) {
    return {shown.gradient, std::exchange(shown.gradient_discarded, false)};
  }
  const bool overwrite = std::ranges::all_of(
      members(), [](const Parameter* member) { return member->shown_->gradient_discarded; });
  for (Parameter* member : members()) {
    if (overwrite) {
      member->shown_->gradient_discarded = false;
    } else {
      member->gradient();
    }
  }
  return {shown.gradient, overwrite};
}

void Parameter::place(Slice part, Slice slice, Group& shards) {
  part_ = std::move(part);
  slice_ = std::move(slice);
  shards_ = &shards;
}

void Parameter::bind(at::Tensor master, at::Tensor gradient) {
  kept_ = {.master = std::move(master), .gradient = std::move(gradient)};
  mark_written();
}

void Parameter::bind_gathered(at::Tensor master, at::Tensor gradient) {
  gathered_ = {.master = std::move(master), .gradient = std::move(gradient)};
}

void Parameter::show_gathered(bool gathered) {
  shown_ = gathered ? &gathered_ : &kept_;
  compute_copy_.reset();
  for (Parameter* member : members()) {
    member->show_gathered(gathered);
  }
}

void Parameter::hold_once(at::ScalarType dtype, at::ScalarType gradient_type) {
  held_once_as_ = dtype;
  gradient_type_ = gradient_type;
  for (Parameter* member : members()) {
    member->hold_once(dtype, gradient_type);
  }
}

void Parameter::hold_packed(Packing packing) {
  held_once_as_ = at::kByte;
  packing_ = packing;
  for (Parameter* member : members()) {
    member->hold_packed(packing);
  }
}

at::ScalarType Parameter::stored_type() const {
  return held_once_as_.value_or(at::kFloat);
}

void Parameter::discard_gradient() {
  shown_->gradient_discarded = true;
  std::ranges::for_each(members(), &Parameter::discard_gradient);
}

}  // namespace trainer
