#include <trainer/api/tensor/parameter.h>

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include <c10/core/GradMode.h>

#include <trainer/api/tensor/group.h>

namespace trainer {
namespace {

struct Binding {
  at::Tensor master;
  at::Tensor gradient;
  at::Tensor leaf;
  /// A fused handle goes by its members' instead.
  bool gradient_discarded = true;
};

// Adding zeros to integers changes no bit, as it would of a negative zero.
at::Tensor as_integers(const at::Tensor& values) {
  return values.flatten().view(values.element_size() % 4 == 0 ? at::kInt : at::kByte);
}

}  // namespace

struct Parameter::Fields {
  std::string name;
  Shape shape;
  Role role = Role::embedding;
  Initializer initializer;
  std::optional<int64_t> split_axis;
  bool frozen = false;
  std::optional<at::ScalarType> held_once_as;
  double rate_scale = 1;
  Rounding rounding;
  std::vector<Parameter*> members;

  bool is_here = true;
  bool is_shared_among_parts = false;
  Slice part;
  Slice slice;
  Group* shards = &solo_group();
  Binding kept;
  Binding gathered;
  Binding* shown = &kept;
  at::Tensor rounded;
  std::unique_ptr<ComputeCopy> compute_copy;
  uint64_t version = 0;
};

Parameter::Parameter(std::string name, Shape shape, Role role, Initializer initializer)
    : fields_(std::make_unique<Fields>()) {
  fields_->name = std::move(name);
  fields_->part = fields_->slice = Slice::whole(shape);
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
  fields_->part = fields_->slice = Slice::whole(fields_->shape);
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

void Parameter::share_among_parts() {
  fields_->is_shared_among_parts = true;
}

bool Parameter::is_shared_among_parts() const {
  return fields_->is_shared_among_parts;
}

void Parameter::scale_rate(double scale) {
  fields_->rate_scale = scale;
}

double Parameter::rate_scale() const {
  return fields_->rate_scale;
}

void Parameter::freeze() {
  if (fields_->kept.master.defined()) {
    throw std::logic_error(std::format("{} is frozen after the model is allocated", name()));
  }
  fields_->frozen = true;
  std::ranges::for_each(members(), &Parameter::freeze);
}

bool Parameter::trainable() const {
  return members().empty() ? !fields_->frozen
                           : std::ranges::any_of(members(), &Parameter::trainable);
}

void Parameter::round_with(Rounding rounding) {
  if (fields_->kept.master.defined() || !members().empty()) {
    throw std::logic_error(
        std::format("{} is fused or allocated, so it cannot be rounded", name()));
  }
  fields_->rounding = std::move(rounding);
}

bool Parameter::is_here() const {
  return members().empty() ? fields_->is_here : members().front()->is_here();
}

const Slice& Parameter::part() const {
  return fields_->part;
}

const Slice& Parameter::slice() const {
  return fields_->slice;
}

Group& Parameter::shards() const {
  return *fields_->shards;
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
  if (!fields_->shown->master.defined()) {
    throw std::logic_error(
        std::format("{} is used {}", name(),
                    is_here() ? "before the model is allocated, or by a block that does not list it"
                              : "on a worker whose stage of the pipeline does not have it"));
  }
  const bool shows_rounded = fields_->rounded.defined() && fields_->shown == &fields_->kept;
  return shows_rounded ? fields_->rounded : fields_->shown->master;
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

bool Parameter::is_held_once() const {
  return fields_->held_once_as.has_value();
}

at::Tensor Parameter::value() {
  if (!trainable() || !c10::GradMode::is_enabled()) {
    return master();
  }
  at::Tensor& leaf = fields_->shown->leaf;
  if (!leaf.defined()) {
    // `variable_data` shares the memory but not the version counter, which the neighbours in a
    // fused buffer would otherwise bump.
    leaf = master().variable_data().requires_grad_(true);
    leaf.mutable_grad() = fields_->shown->gradient;
    // Not sooner, since a sharded model has room for one block's gradients only.
    leaf.register_hook([this](const at::Tensor&) { gradient(); });
  }
  return leaf;
}

const at::Tensor& Parameter::gradient() {
  if (const GradientTarget target = gradient_target(); target.overwrite) {
    target.tensor.zero_();
  }
  return fields_->shown->gradient;
}

Parameter::GradientTarget Parameter::gradient_target() {
  Binding& shown = *fields_->shown;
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
  const bool overwrite = std::ranges::all_of(members(), [](const Parameter* member) {
    return member->fields_->shown->gradient_discarded;
  });
  for (Parameter* member : members()) {
    if (overwrite) {
      member->fields_->shown->gradient_discarded = false;
    } else {
      member->gradient();
    }
  }
  return {shown.gradient, overwrite};
}

const Initializer& Parameter::initializer() const {
  return fields_->initializer;
}

const std::vector<Parameter*>& Parameter::members() const {
  return fields_->members;
}

void Parameter::place(Slice part, Slice slice, Group& shards) {
  fields_->part = std::move(part);
  fields_->slice = std::move(slice);
  fields_->shards = &shards;
}

void Parameter::place_elsewhere() {
  fields_->is_here = false;
}

void Parameter::bind(at::Tensor master, at::Tensor gradient) {
  fields_->kept = {.master = std::move(master), .gradient = std::move(gradient)};
  mark_written();
}

void Parameter::bind_gathered(at::Tensor master, at::Tensor gradient) {
  fields_->gathered = {.master = std::move(master), .gradient = std::move(gradient)};
}

void Parameter::show_gathered(bool gathered) {
  fields_->shown = gathered ? &fields_->gathered : &fields_->kept;
  fields_->compute_copy.reset();
  for (Parameter* member : members()) {
    member->show_gathered(gathered);
  }
}

void Parameter::hold_once(at::ScalarType dtype) {
  fields_->held_once_as = dtype;
  for (Parameter* member : members()) {
    member->hold_once(dtype);
  }
}

at::ScalarType Parameter::stored_type() const {
  return fields_->held_once_as.value_or(at::kFloat);
}

const Parameter::Rounding& Parameter::rounding() const {
  return fields_->rounding;
}

void Parameter::show_rounded(at::Tensor rounded) {
  fields_->rounded = std::move(rounded);
}

void Parameter::discard_gradient() {
  fields_->shown->gradient_discarded = true;
  std::ranges::for_each(members(), &Parameter::discard_gradient);
}

}  // namespace trainer
