// What a backend's own versions of ops have in common: checking arguments, and keeping tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <format>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <trainer/api/error.h>
#include <trainer/api/tensor/op_table.h>
#include <trainer/api/tensor/parameter.h>
#include <trainer/sdk/ops/backward.h>
#include <trainer/sdk/ops/ops.h>

namespace trainer::sdk {

/// Overrides an op with a function of the backend's state, which must outlive the table.
template <class Op, class Engine>
void provide(OpTable& ops, Engine& engine,
             std::optional<typename Op::Result> (*run)(Engine&, const Op&),
             const OpFeatures& supported = {}) {
  ops.provide<Op>([&engine, run](const Op& op) { return run(engine, op); }, supported);
}

inline bool is_computable(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf;
}

inline bool is_dense(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.defined() && tensor.scalar_type() == dtype && tensor.is_contiguous() &&
         tensor.numel() > 0;
}

inline bool is_dense(const at::Tensor& tensor, at::ScalarType dtype, at::IntArrayRef sizes) {
  return is_dense(tensor, dtype) && tensor.sizes() == sizes;
}

/// Whether the parameter is absent, or is dense fp32 with these sizes on this worker.
inline bool fits(const Parameter* parameter, at::IntArrayRef sizes) {
  return parameter == nullptr || is_dense(parameter->master(), at::kFloat, sizes);
}

inline bool fits(const DropoutMask& mask, const at::Tensor& values) {
  return !mask.active() || is_dense(mask.row_keys, at::kLong, values.size(0));
}

/// The sizes of all axes but the last.
inline at::IntArrayRef token_sizes(const at::Tensor& tensor) {
  return tensor.sizes().slice(0, tensor.dim() - 1);
}

/// Whether the weight, of any type or packing, has `axes` axes and fits the input.
inline bool can_multiply(const at::Tensor& input, const Parameter& weight, int64_t axes = 2) {
  const at::Tensor& master = weight.master();
  return is_dense(master, master.scalar_type()) && master.dim() == axes &&
         weight.columns() == input.size(-1);
}

/// For Linear and LinearCrossEntropy: whether the weight and the addends fit the input.
template <class Op>
bool products_fit(const Op& op) {
  const auto addend_fits = [&](const LowRank& addend) {
    return is_dense(addend.features, op.input.scalar_type()) &&
           token_sizes(addend.features) == token_sizes(op.input) &&
           can_multiply(addend.features, *addend.weight) && addend.first_output >= 0 &&
           addend.first_output + addend.weight->master().size(0) <= op.weight->master().size(0);
  };
  return can_multiply(op.input, *op.weight) && std::ranges::all_of(op.addends, addend_fits);
}

inline bool adapters_fit(const Linear& op) {
  return std::ranges::all_of(op.adapters, [&](const Adapters& adapters) {
    int64_t features = 0;
    for (const auto& [weight, first_output, first_feature] : adapters.ups) {
      const at::Tensor& master = weight->master();
      if (first_feature != std::exchange(features, features + master.size(1)) || first_output < 0 ||
          first_output + master.size(0) > op.weight->master().size(0)) {
        return false;
      }
    }
    return can_multiply(op.input, *adapters.down) && features == adapters.down->master().size(0);
  });
}

/// The matmuls of a Linear or a LinearCrossEntropy: the op's own, and then those of its addends.
template <class Op>
std::vector<LowRank> products_of(const Op& op) {
  std::vector<LowRank> products{{op.input, op.weight}};
  products.insert(products.end(), op.addends.begin(), op.addends.end());
  return products;
}

inline std::vector<at::Tensor> inputs_of(const std::vector<LowRank>& products) {
  std::vector<at::Tensor> inputs(products.size());
  std::ranges::transform(products, inputs.begin(), &LowRank::features);
  return inputs;
}

inline bool any_needs_backward(const std::vector<LowRank>& products) {
  return std::ranges::any_of(products, [](const LowRank& product) {
    return needs_backward({product.features}, {product.weight});
  });
}

inline bool needs_backward(const Linear& op) {
  const auto trains = [](const Adapters& adapters) {
    return needs_backward({}, {adapters.down}) ||
           std::ranges::any_of(adapters.ups, [](const Adapters::Up& up) {
             return needs_backward({}, {up.weight});
           });
  };
  return any_needs_backward(products_of(op)) || needs_backward({}, {op.bias}) ||
         std::ranges::any_of(op.adapters, trains);
}

inline bool fits(const Embedding& op) {
  const auto can_look_up = [&](const at::Tensor& ids, const Parameter* table) {
    return table == nullptr || (is_dense(ids, at::kLong, op.tokens.sizes()) &&
                                is_dense(table->master(), op.table->master().scalar_type(),
                                         {table->master().size(0), op.table->shape().back()}));
  };
  return op.tokens.dim() == 2 && can_look_up(op.tokens, op.table) &&
         can_look_up(op.positions, op.position_table);
}

inline bool fits(const AddNorm& op) {
  return is_dense(op.residual, at::kFloat) && op.residual.dim() >= 2 &&
         (!op.branch.defined() || is_dense(op.branch, op.dtype, op.residual.sizes())) &&
         fits(op.branch_dropout, op.residual) && fits(op.weight, op.residual.size(-1)) &&
         fits(op.bias, op.residual.size(-1));
}

/// Checks all but the input and the weight, which `products_fit` does.
inline bool fits(const LinearCrossEntropy& op, bool differentiates) {
  return is_dense(op.targets, at::kLong, token_sizes(op.input)) &&
         is_dense(op.target_weights, at::kFloat, token_sizes(op.input)) &&
         (!differentiates || is_dense(op.loss_gradient, at::kFloat));
}

inline bool fits(const AdamWUpdate::Entry& entry) {
  const Stored master{entry.parameter->master()};
  const at::IntArrayRef sizes = master.tensor.sizes();
  return master.is_dense(sizes) && entry.first_moment().is_dense(sizes) &&
         entry.second_moment().is_dense(sizes);
}

/// Throws unless the loss got the gradient in `LinearCrossEntropy::loss_gradient`.
inline void require_as_promised(const at::Tensor& given, const at::Tensor& promised) {
  // Comparing values would wait for the device.
  if (given.const_data_ptr() != promised.const_data_ptr() && !given.equal(promised)) {
    throw Error(
        std::format("the loss got a gradient of {}, where {} was promised: a model that scales its "
                    "loss must scale `loss_gradient` alike",
                    given.item<double>(), promised.item<double>()));
  }
}

/// Ends the backward pass of a head that has already taken the gradient of each of its matmuls'
/// inputs.
inline void attach_promised_gradients(const LinearCrossEntropy& op, const at::Tensor& loss,
                                      const std::vector<at::Tensor>& input_gradients) {
  attach_backward(
      inputs_of(products_of(op)), {loss},
      [input_gradients, promised = op.loss_gradient](const std::vector<at::Tensor>& gradients) {
        require_as_promised(gradients[0], promised);
        return input_gradients;
      });
}

/// A new tensor shaped like `like`, except that its last axis has this width.
inline at::Tensor empty_with_width(const at::Tensor& like, int64_t width, at::ScalarType dtype) {
  c10::SmallVector<int64_t, 4> sizes(like.sizes());
  sizes.back() = width;
  return at::empty(sizes, like.options().dtype(dtype));
}

/// A new contiguous tensor of the same shape and type.
inline at::Tensor empty_like(const at::Tensor& like) {
  return at::empty(like.sizes(), like.options());
}

/// Room for the gradient of each matmul's input; undefined where none is needed.
inline std::vector<at::Tensor> empty_input_gradients(const std::vector<LowRank>& products) {
  std::vector<at::Tensor> gradients(products.size());
  std::ranges::transform(products, gradients.begin(), [](const LowRank& product) {
    return needs_backward({product.features}, {}) ? sdk::empty_like(product.features)
                                                  : at::Tensor();
  });
  return gradients;
}

/// These return null for an undefined tensor or a null parameter.
inline float* floats_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<float>() : nullptr;
}

inline const float* floats_of(const Parameter* parameter) {
  return parameter != nullptr ? floats_of(parameter->master()) : nullptr;
}

/// What a norm multiplies by. A kernel that takes this need not know of offsets.
inline at::Tensor gain_of(const Parameter& weight, double offset) {
  return offset == 0 ? weight.master() : weight.master().add(offset);
}

/// Where a kernel is to write a parameter's gradient, as {float* data, bool accumulate}. The data
/// is null for a frozen or absent parameter; otherwise the caller must write every element.
template <class Sum>
Sum claim_gradient(Parameter* parameter) {
  if (parameter == nullptr || !parameter->trainable()) {
    return {};
  }
  const Parameter::GradientTarget target = parameter->gradient_target();
  return {floats_of(target.tensor), !target.overwrite};
}

/// A tensor kept for the backward pass, which notices if it is changed before then.
class Kept {
 public:
  Kept() = default;
  explicit Kept(const at::Tensor& tensor)
      : tensor_(tensor.tensor_data()), version_(tensor._version()) {}

  const at::Tensor& get() const {
    if (tensor_._version() != version_) {
      throw Error("the model changed a tensor in place that an op's backward pass needs");
    }
    return tensor_;
  }

 private:
  at::Tensor tensor_;
  int64_t version_ = 0;
};

/// What the backward pass needs of one of a linear layer's matmuls.
struct KeptProduct {
  Parameter* weight = nullptr;
  int64_t first_output = 0;
  /// Returns or recomputes the input; empty if the weight is frozen.
  Remake input;
  /// Whether the input needs a gradient.
  bool passes_on = false;
};

inline std::vector<KeptProduct> keep_products(const Linear& op) {
  std::vector<KeptProduct> kept;
  for (const auto& [features, weight, first_output] : products_of(op)) {
    Remake input;
    if (weight->trainable()) {
      input = kept.empty() && op.remake_input ? op.remake_input
                                              : [tensor = Kept(features)] { return tensor.get(); };
    }
    kept.push_back({weight, first_output, std::move(input), features.requires_grad()});
  }
  return kept;
}

/// What the backward pass needs of adapters that share a matmul.
struct KeptAdapters {
  Adapters adapters;
  /// [tokens, all the features], for the forward pass to fill.
  at::Tensor features;
  /// Returns or recomputes the layer's input; empty if `down` is frozen.
  Remake input;
};

inline KeptAdapters keep_adapters(const Linear& op, const Adapters& adapters) {
  KeptAdapters kept{
      adapters, empty_with_width(op.input, adapters.down->master().size(0), op.input.scalar_type())
                    .flatten(0, -2)};
  if (needs_backward({}, {adapters.down})) {
    kept.input =
        op.remake_input ? op.remake_input : [tensor = Kept(op.input)] { return tensor.get(); };
  }
  return kept;
}

}  // namespace trainer::sdk
