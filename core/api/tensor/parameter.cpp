#include <trainer/api/tensor/parameter.h>

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include <c10/core/GradMode.h>

namespace trainer {

struct Parameter::Fields {
  std::string name;
  Shape shape;
  Role role = Role::embedding;
  Initializer initializer;
  std::optional<int64_t> split_axis;
  bool frozen = false;
  std::vector<Parameter*> members;

  at::Tensor master;
  at::Tensor gradient;
  at::Tensor leaf;
  Slice slice;
  Group* shards = nullptr;
  std::unique_ptr<ComputeCopy> compute_copy;
  // A fused handle goes by its members' instead of these two.
  uint64_t version = 0;
  bool gradient_discarded = true;

  void require_allocated() const {
    if (!master.defined()) {
      throw std::logic_error(std::format("{} is used before the model is allocated", name));
    }
  }
};

Parameter::Parameter(std::string name, Shape shape, Role role, Initializer initializer)
    : fields_(std::make_unique<Fields>()) {
  fields_->name = std::move(name);
  fields_->shape = std::move(shape);
  fields_->role = role;
  fields_->initializer = std::move(initializer);
}

Parameter::Parameter(std::vector<Parameter*> members)
    : Parameter(members.at(0)->name(), members.at(0)->shape(), members.at(0)->role(), {}) {
  for (const Parameter* member : std::span(members).subspan(1)) {
    Shape same_rows = member->shape();
    same_rows.at(0) = fields_->shape.at(0);
    if (same_rows != fields_->shape) {
      throw std::invalid_argument(
          std::format("cannot fuse {} with {}: only their first extents may differ", member->name(),
                      members[0]->name()));
    }
    fields_->shape[0] += member->shape()[0];
    fields_->name += "+" + member->name();
  }
  fields_->members = std::move(members);
}

Parameter::~Parameter() = default;

const std::string& Parameter::name() const {
  return fields_->name;
}

const Shape& Parameter::shape() const {
  return fields_->shape;
}

Role Parameter::role() const {
  return fields_->role;
}

Parameter& Parameter::split_along(int64_t axis) {
  fields_->split_axis = axis;
  return *this;
}

std::optional<int64_t> Parameter::split_axis() const {
  return fields_->split_axis;
}

void Parameter::freeze() {
  if (fields_->master.defined()) {
    throw std::logic_error(std::format("{} is frozen after the model is allocated", name()));
  }
  fields_->frozen = true;
  std::ranges::for_each(members(), &Parameter::freeze);
}

bool Parameter::trainable() const {
  return members().empty() ? !fields_->frozen
                           : std::ranges::any_of(members(), &Parameter::trainable);
}

const at::Tensor& Parameter::master() const {
  fields_->require_allocated();
  return fields_->master;
}

const Slice& Parameter::slice() const {
  fields_->require_allocated();
  return fields_->slice;
}

Group& Parameter::shards() const {
  fields_->require_allocated();
  return *fields_->shards;
}

void Parameter::mark_written() {
  ++fields_->version;
  std::ranges::for_each(members(), &Parameter::mark_written);
}

uint64_t Parameter::version() const {
  uint64_t sum = fields_->version;
  for (const Parameter* member : members()) {
    sum += member->version();
  }
  return sum;
}

std::unique_ptr<ComputeCopy>& Parameter::compute_copy() {
  return fields_->compute_copy;
}

at::Tensor Parameter::value() {
  if (!trainable() || !c10::GradMode::is_enabled()) {
    return master();
  }
  const at::Tensor& sum = gradient();
  if (!fields_->leaf.defined()) {
    // `variable_data` shares the memory but not the version counter, which the neighbours in a
    // fused buffer would otherwise bump.
    fields_->leaf = master().variable_data().requires_grad_(true);
    fields_->leaf.mutable_grad() = sum;
  }
  return fields_->leaf;
}

const at::Tensor& Parameter::gradient() {
  if (const GradientTarget target = gradient_target(); target.overwrite) {
    target.tensor.zero_();
  }
  return fields_->gradient;
}

Parameter::GradientTarget Parameter::gradient_target() {
  if (!fields_->gradient.defined()) {
    throw std::logic_error(std::format("{} has no gradient: it is frozen or not training", name()));
  }
  if (members().empty()) {
    return {fields_->gradient, std::exchange(fields_->gradient_discarded, false)};
  }
  const bool overwrite = std::ranges::all_of(
      members(), [](const Parameter* member) { return member->fields_->gradient_discarded; });
  for (Parameter* member : members()) {
    if (overwrite) {
      member->fields_->gradient_discarded = false;
    } else {
      member->gradient();
    }
  }
  return {fields_->gradient, overwrite};
}

const Initializer& Parameter::initializer() const {
  return fields_->initializer;
}

const std::vector<Parameter*>& Parameter::members() const {
  return fields_->members;
}

void Parameter::bind(at::Tensor master, at::Tensor gradient, Slice slice, Group& shards) {
  fields_->master = std::move(master);
  fields_->gradient = std::move(gradient);
  fields_->leaf.reset();
  fields_->slice = std::move(slice);
  fields_->shards = &shards;
  mark_written();
}

void Parameter::discard_gradient() {
  fields_->gradient_discarded = true;
  std::ranges::for_each(members(), &Parameter::discard_gradient);
}

}  // namespace trainer
