// The places in a model at which a transform can change a weight or add to an output.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

namespace trainer {

class Parameter;
struct Pass;

enum class SiteKind {
  linear,
  embedding,
  experts,  ///< Its weight is [experts, outputs, inputs]. It takes only products with a `down`.
};

/// One named use of a weight, where transforms can step in. A tied weight has several.
class Site {
 public:
  /// Maps the weight to what is computed with, or the site's input to an addend of its output.
  using Hook = std::function<at::Tensor(const at::Tensor&, const Pass&)>;

  /// An addend of the output: `features(input)`, [batch, tokens, k], times a `weight` [outputs, k].
  struct Product {
    Hook features;
    Parameter* weight = nullptr;
    /// If set, a promise that `features` gives `scale` times the input times k transposed rows of
    /// this, from `first_row` on. Sites with one input and one fused `down` can share that matmul.
    /// For experts, both matrices have one more axis in front, and `features` is not used.
    Parameter* down = nullptr;
    int64_t first_row = 0;
    double scale = 1;
  };

  Site(std::string name, SiteKind kind, Parameter& weight, Parameter* bias)
      : name_(std::move(name)), kind_(kind), weight_(&weight), bias_(bias) {}
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;

  /// "layers.0.self_attn.q_proj"
  const std::string& name() const { return name_; }
  SiteKind kind() const { return kind_; }
  Parameter& weight() const { return *weight_; }
  Parameter* bias() const { return bias_; }

  // For transforms. Hooks apply in the order in which they were added.

  /// These two take the site off a backend's fused path, and rule out splitting its weight.
  void substitute_weight(Hook hook);
  void add_to_output(Hook hook);
  /// This keeps the site fused and splittable. Under tensor parallelism `features` gets this
  /// worker's part of the input, and the transform splits its own parameters to match.
  /// `is_deterministic` promises equal features for equal inputs, which dropout would break.
  void add_product(Product product, bool is_deterministic = false);

  // For layers.

  /// Whether it has no hook of any kind.
  bool is_plain() const;
  /// Whether its only hooks are `products`.
  bool can_fuse() const;
  /// Whether tokens with equal inputs are sure to get equal outputs.
  bool is_deterministic() const { return addends_.empty() && !has_random_product_; }
  const std::vector<Product>& products() const { return products_; }
  /// These two honour every hook, in plain ATen.
  at::Tensor hooked_weight(const Pass& pass) const;
  at::Tensor hooked_output(const at::Tensor& input, at::Tensor output, const Pass& pass) const;

  /// For the host: takes the products away, or brings them back.
  void toggle_products() { products_.swap(hidden_products_); }

 private:
  std::string name_;
  SiteKind kind_;
  Parameter* weight_;
  Parameter* bias_;
  std::vector<Hook> substitutions_;
  std::vector<Hook> addends_;
  std::vector<Product> products_;
  std::vector<Product> hidden_products_;
  bool has_random_product_ = false;
};

}  // namespace trainer
