#include <trainer/api/tensor/model.h>

#include <algorithm>
#include <deque>
#include <format>
#include <set>
#include <stdexcept>
#include <utility>

namespace trainer {

struct ModelGraph::Fields {
  int64_t sequence_length = 0;
  int64_t tensor_parts = 1;
  bool allows_tensor_split = false;
  bool allows_context_split = false;
  bool allows_cache = false;
  std::deque<Block> owned_blocks;
  std::deque<Parameter> owned_parameters;
  std::deque<Site> owned_sites;
  std::vector<Block*> blocks;
  std::vector<Parameter*> parameters;
  std::vector<Parameter*> fused;
  std::set<std::string> parameter_names;
  std::set<const Parameter*> fused_members;
};

ModelGraph::ModelGraph(int64_t sequence_length, int64_t tensor_parts)
    : fields_(std::make_unique<Fields>()) {
  fields_->sequence_length = sequence_length;
  fields_->tensor_parts = tensor_parts;
}

ModelGraph::~ModelGraph() = default;

int64_t ModelGraph::sequence_length() const {
  return fields_->sequence_length;
}

int64_t ModelGraph::allow_tensor_split() {
  fields_->allows_tensor_split = true;
  return fields_->tensor_parts;
}

void ModelGraph::allow_context_split() {
  fields_->allows_context_split = true;
}

void ModelGraph::allow_cache() {
  fields_->allows_cache = true;
}

bool ModelGraph::allows_tensor_split() const {
  return fields_->allows_tensor_split;
}

bool ModelGraph::allows_context_split() const {
  return fields_->allows_context_split;
}

bool ModelGraph::allows_cache() const {
  return fields_->allows_cache;
}

Block& ModelGraph::add_block(std::string name) {
  Block& block = fields_->owned_blocks.emplace_back();
  block.name = std::move(name);
  fields_->blocks.push_back(&block);
  return block;
}

Parameter& ModelGraph::add_parameter(Block& block, std::string name, Shape shape, Role role,
                                     Initializer initializer) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 1; })) {
    throw std::invalid_argument(
        std::format("parameter {} has the shape {}; extents start at 1", name, describe(shape)));
  }
  if (!fields_->parameter_names.insert(name).second) {
    throw std::invalid_argument(std::format("parameter {} is declared twice", name));
  }
  Parameter& parameter = fields_->owned_parameters.emplace_back(std::move(name), std::move(shape),
                                                                role, std::move(initializer));
  fields_->parameters.push_back(&parameter);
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
  Site& site = fields_->owned_sites.emplace_back(std::move(name), kind, weight, bias);
  block.sites.push_back(&site);
  return site;
}

Parameter& ModelGraph::fuse(std::vector<Parameter*> members) {
  if (members.size() == 1) {
    return *members[0];
  }
  for (const Parameter* member : members) {
    if (!member->members().empty() || !fields_->fused_members.insert(member).second) {
      throw std::invalid_argument(std::format("parameter {} is fused twice", member->name()));
    }
  }
  Parameter& handle = fields_->owned_parameters.emplace_back(std::move(members));
  fields_->fused.push_back(&handle);
  return handle;
}

const std::vector<Block*>& ModelGraph::blocks() const {
  return fields_->blocks;
}

const std::vector<Parameter*>& ModelGraph::parameters() const {
  return fields_->parameters;
}

const std::vector<Parameter*>& ModelGraph::fused() const {
  return fields_->fused;
}

struct Site::Fields {
  std::string name;
  SiteKind kind;
  Parameter* weight;
  Parameter* bias;
  std::vector<Hook> substitutions;
  std::vector<Hook> addends;
  std::vector<Product> products;
};

Site::Site(std::string name, SiteKind kind, Parameter& weight, Parameter* bias)
    : fields_(std::make_unique<Fields>(
          Fields{.name = std::move(name), .kind = kind, .weight = &weight, .bias = bias})) {}

Site::~Site() = default;

const std::string& Site::name() const {
  return fields_->name;
}

SiteKind Site::kind() const {
  return fields_->kind;
}

Parameter& Site::weight() const {
  return *fields_->weight;
}

Parameter* Site::bias() const {
  return fields_->bias;
}

void Site::substitute_weight(Hook hook) {
  fields_->substitutions.push_back(std::move(hook));
}

void Site::add_to_output(Hook hook) {
  fields_->addends.push_back(std::move(hook));
}

void Site::add_product(Product product) {
  fields_->products.push_back(std::move(product));
}

bool Site::is_plain() const {
  return can_fuse() && products().empty();
}

bool Site::can_fuse() const {
  return fields_->substitutions.empty() && fields_->addends.empty();
}

const std::vector<Site::Product>& Site::products() const {
  return fields_->products;
}

at::Tensor Site::hooked_weight(const Pass& pass) const {
  at::Tensor value = weight().value().to(at::kFloat);
  for (const Hook& substitute : fields_->substitutions) {
    value = substitute(value, pass);
  }
  return value;
}

at::Tensor Site::hooked_output(const at::Tensor& input, at::Tensor output, const Pass& pass) const {
  for (const auto& [features, weight] : products()) {
    const at::Tensor left = features(input, pass);
    output = output.add(left.matmul(weight->value().to(left.scalar_type()).t()));
  }
  for (const Hook& addend : fields_->addends) {
    output = output.add(addend(input, pass).to(output.scalar_type()));
  }
  return output;
}

}  // namespace trainer
