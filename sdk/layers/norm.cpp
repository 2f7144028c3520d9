#include <trainer/api/tensor/op_table.h>
#include <trainer/sdk/layers/layers.h>
#include <trainer/sdk/layers/split.h>

namespace trainer::sdk {

NormLayer::NormLayer(ModelGraph& graph, Block& block, const std::string& name, const Spec& spec)
    : name_(name),
      spec_(spec),
      weight_(&graph.add_parameter(block, name + ".weight", {spec.width}, Role::norm,
                                   constant(static_cast<float>(1 - spec.weight_offset)))),
      bias_(spec.bias
                ? &graph.add_parameter(block, name + ".bias", {spec.width}, Role::bias, constant(0))
                : nullptr) {
  for (Parameter* parameter : {weight_, bias_}) {
    if (spec.is_per_head && parameter != nullptr) {
      parameter->share_among_parts();
    }
  }
  if (spec.is_across_heads) {
    weight_->split_along(0);
  }
}

AddNorm::Result NormLayer::operator()(const at::Tensor& residual, const at::Tensor& branch,
                                      const DropoutMask& branch_dropout, const Pass& pass) const {
  AddNorm::Result result =
      pass.ops->run(AddNorm{residual, branch, branch_dropout, spec_.kind, weight_, bias_, spec_.eps,
                            pass.dtype, spec_.keeps_sum, spec_.weight_offset});
  if (pass.show) {
    pass.show({.name = name_, .tensor = result.normed, .is_part = spec_.is_per_head});
  }
  return result;
}

at::Tensor NormLayer::per_head(const at::Tensor& heads, const Pass& pass) const {
  if (Group& workers = *pass.tensor_workers; spec_.is_across_heads && workers.size() > 1) {
    const at::Tensor mine = heads.to(at::kFloat);
    const at::Tensor squares =
        enter_parts(sum_parts(mine.square().sum(-1, true), workers), workers);
    at::Tensor normed = mine.mul(squares.div(spec_.width).add(spec_.eps).rsqrt())
                            .mul(weight_->value().add(spec_.weight_offset))
                            .to(pass.dtype);
    if (pass.show) {
      pass.show({.name = name_, .tensor = normed, .is_part = true});
    }
    return normed;
  }
  const at::Tensor apart = heads.to(at::kFloat).contiguous().unflatten(2, {-1, spec_.width});
  return (*this)(apart, {}, {}, pass).normed.flatten(2);
}

std::optional<HeadNorms> NormLayer::with_norm_of_keys(const NormLayer& keys) const {
  const auto is_plain_rms = [](const Spec& spec) {
    return spec.kind == NormKind::rms && !spec.bias;
  };
  if (!is_plain_rms(spec_) || !is_plain_rms(keys.spec_) || spec_.eps != keys.spec_.eps ||
      spec_.weight_offset != keys.spec_.weight_offset ||
      weight_->part().extent != weight_->shape()) {
    return std::nullopt;
  }
  return HeadNorms{weight_, keys.weight_, spec_.eps, spec_.weight_offset};
}

}  // namespace trainer::sdk
