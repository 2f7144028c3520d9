#include "weights.h"

#include <format>
#include <utility>

namespace trainer::hf {
namespace {

class WeightTable {
 public:
  explicit WeightTable(const Decoder& decoder) : decoder_(decoder) {}

  std::vector<Weight> build() && {
    const bool is_llama = decoder_.is_llama;
    their_prefix_ = body_prefix(decoder_);
    add(is_llama ? "embed_tokens" : "wte", {"embed_tokens"}, ".weight",
        {decoder_.vocab_size, decoder_.width});
    if (!is_llama) {
      add("wpe", {"embed_positions"}, ".weight", {decoder_.max_positions, decoder_.width});
    }
    add_norm(is_llama ? "norm" : "ln_f", "norm", decoder_.width);
    for (int64_t layer = 0; layer < decoder_.layers; ++layer) {
      our_prefix_ = std::format("layers.{}.", layer);
      their_prefix_ =
          body_prefix(decoder_) + (is_llama ? our_prefix_ : std::format("h.{}.", layer));
      is_llama ? add_llama_layer() : add_gpt2_layer();
    }
    if (!decoder_.is_tied) {
      weights_.push_back({head_weight, {head_weight}, {decoder_.vocab_size, decoder_.width}});
    }
    return std::move(weights_);
  }

 private:
  Weight& add(const std::string& theirs, std::vector<std::string> ours, const char* suffix,
              Shape shape) {
    for (std::string& name : ours) {
      name = our_prefix_ + name + suffix;
    }
    return weights_.emplace_back(
        Weight{their_prefix_ + theirs + suffix, std::move(ours), std::move(shape)});
  }

  void add_norm(const std::string& theirs, const std::string& ours, int64_t width) {
    add(theirs, {ours}, ".weight", {width});
    if (!decoder_.is_llama) {
      add(theirs, {ours}, ".bias", {width}).is_only_theirs = !decoder_.other_biases;
    }
  }

  void add_linear(const std::string& theirs, const std::vector<std::string>& ours,
                  const Shape& shape, bool has_bias) {
    add(theirs, ours, ".weight", shape).is_transposed = !decoder_.is_llama;
    if (has_bias || !decoder_.is_llama) {
      add(theirs, ours, ".bias", {shape[0]}).is_only_theirs = !has_bias;
    }
  }

  void add_gpt2_layer() {
    const int64_t width = decoder_.width;
    const bool biases = decoder_.other_biases;
    add_norm("ln_1", "input_layernorm", width);
    add_linear("attn.c_attn", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
               {width, width}, decoder_.qkv_bias);
    add_linear("attn.c_proj", {"self_attn.o_proj"}, {width, width}, biases);
    add_norm("ln_2", "post_attention_layernorm", width);
    add_linear("mlp.c_fc", {"mlp.up_proj"}, {decoder_.mlp_width, width}, biases);
    add_linear("mlp.c_proj", {"mlp.down_proj"}, {width, decoder_.mlp_width}, biases);
  }

  void add_llama_layer() {
    const auto norm = [&](const char* name, int64_t size) { add_norm(name, name, size); };
    const auto linear = [&](const char* name, const Shape& shape, bool has_bias) {
      add_linear(name, {name}, shape, has_bias);
    };
    const int64_t width = decoder_.width;
    const int64_t queries = decoder_.heads * decoder_.head_dim;
    const int64_t keys = decoder_.kv_heads * decoder_.head_dim;
    norm("input_layernorm", width);
    linear("self_attn.q_proj", {queries, width}, decoder_.qkv_bias);
    linear("self_attn.k_proj", {keys, width}, decoder_.qkv_bias);
    linear("self_attn.v_proj", {keys, width}, decoder_.qkv_bias);
    if (decoder_.qk_norm) {
      norm("self_attn.q_norm", decoder_.head_dim);
      norm("self_attn.k_norm", decoder_.head_dim);
    }
    linear("self_attn.o_proj", {width, queries}, decoder_.other_biases);
    norm("post_attention_layernorm", width);
    linear("mlp.gate_proj", {decoder_.mlp_width, width}, decoder_.other_biases);
    linear("mlp.up_proj", {decoder_.mlp_width, width}, decoder_.other_biases);
    linear("mlp.down_proj", {width, decoder_.mlp_width}, decoder_.other_biases);
  }

  const Decoder& decoder_;
  std::string their_prefix_;
  std::string our_prefix_;
  std::vector<Weight> weights_;
};

}  // namespace

Shape Weight::their_shape() const {
  Shape joined = shape;
  joined[0] *= static_cast<int64_t>(ours.size());
  return is_transposed ? Shape{joined[1], joined[0]} : joined;
}

sdk::Link Weight::link(size_t part, const StatePath& path) const {
  sdk::Link link{.extents = shape, .from = {{"model", ours[part]}}, .to = {path}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    link.from.axes.push_back({axis});
    link.to.start.push_back(axis == 0 ? static_cast<int64_t>(part) * shape[0] : 0);
  }
  link.to.axes = link.from.axes;
  if (is_transposed) {
    std::swap(link.to.axes[0], link.to.axes[1]);
    std::swap(link.to.start[0], link.to.start[1]);
  }
  return link;
}

std::string body_prefix(const Decoder& decoder) {
  return decoder.is_llama ? "model." : "transformer.";
}

std::vector<Weight> weights_of(const Decoder& decoder) {
  return WeightTable(decoder).build();
}

}  // namespace trainer::hf
