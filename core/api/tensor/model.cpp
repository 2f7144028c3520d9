#include <trainer/api/tensor/model.h>

#include <algorithm>
#include <format>
#include <stdexcept>
#include <utility>

#include <ATen/ops/constant_pad_nd.h>

namespace trainer {

int64_t ModelGraph::allow_tensor_split() {
  allows_tensor_split_ = true;
  return tensor_parts_;
}

bool ModelGraph::allows_shared_prefixes() const {
  return allows_shared_prefixes_ && std::ranges::all_of(owned_sites_, &Site::is_deterministic);
}

Block& ModelGraph::add_block(std::string name) {
  Block& block = owned_blocks_.emplace_back();
  block.name = std::move(name);
  blocks_.push_back(&block);
  return block;
}

Parameter& ModelGraph::add_parameter(Block& block, std::string name, Shape shape, Role role,
                                     Initializer initializer) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 1; })) {
    throw std::invalid_argument(
        std::format("parameter {} has the shape {}; extents start at 1", name, describe(shape)));
  }
  if (!parameter_names_.insert(name).second) {
    throw std::invalid_argument(std::format("parameter {} is declared twice", name));
  }
  Parameter& parameter = owned_parameters_.emplace_back(std::move(name), std::move(shape), role,
                                                        std::move(initializer));
  parameters_.push_back(&parameter);
  block.parameters.push_back(&parameter);
  return parameter;
}

Site& ModelGraph::add_site(Block& block, std::string name, SiteKind kind, Parameter& weight,
                           Parameter* bias) {
  for (Parameter* used : {&weight, bias}) {
    if (used != nullptr && std::ranges::count(block.parameters, used) == 0) {
      block.parameters.push_back(used);
    }
  }
  Site& site = owned_sites_.emplace_back(std::move(name), kind, weight, bias);
  block.sites.push_back(&site);
  return site;
}

Parameter& ModelGraph::fuse(std::vector<Parameter*> members) {
  if (members.size() == 1) {
    return *members[0];
  }
  for (const Parameter* member : members) {
    if (!member->members().empty() || !handles_.emplace(member, nullptr).second) {
      throw std::invalid_argument(std::format("parameter {} is fused twice", member->name()));
    }
  }
  Parameter& handle = owned_parameters_.emplace_back(std::move(members));
  fused_.push_back(&handle);
  for (const Parameter* member : handle.members()) {
    handles_[member] = &handle;
  }
  return handle;
}

Parameter& ModelGraph::handle_of(Parameter& parameter) const {
  const auto found = handles_.find(&parameter);
  return found != handles_.end() ? *found->second : parameter;
}

void Site::substitute_weight(Hook hook) {
  substitutions_.push_back(std::move(hook));
}

void Site::add_to_output(Hook hook) {
  addends_.push_back(std::move(hook));
}

void Site::add_product(Product product, bool is_deterministic) {
  has_random_product_ = has_random_product_ || !is_deterministic;
  products_.push_back(std::move(product));
}

bool Site::is_plain() const {
  return can_fuse() && products().empty();
}

bool Site::can_fuse() const {
  return substitutions_.empty() && addends_.empty();
}

at::Tensor Site::hooked_weight(const Pass& pass) const {
  at::Tensor value = weight().value().to(at::kFloat);
  for (const Hook& substitute : substitutions_) {
    value = substitute(value, pass);
  }
  return value;
}

at::Tensor Site::hooked_output(const at::Tensor& input, at::Tensor output, const Pass& pass) const {
  for (const Product& product : products()) {
    const at::Tensor left = product.features(input, pass);
    const at::Tensor addend = left.matmul(product.weight->value().to(left.scalar_type()).t());
    const int64_t first = product.weight->part().start[0];
    output =
        output.add(at::constant_pad_nd(addend, {first, output.size(-1) - first - addend.size(-1)}));
  }
  for (const Hook& addend : addends_) {
    output = output.add(addend(input, pass).to(output.scalar_type()));
  }
  return output;
}

}  // namespace trainer
