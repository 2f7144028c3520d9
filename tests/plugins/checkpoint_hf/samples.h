// Small models, written here byte by byte.
#pragma once

#include <cstring>
#include <format>
#include <map>
#include <string>
#include <vector>

#include <trainer/sdk/io/bytes.h>

#include "dice.h"
#include "storage_testing.h"

namespace trainer::testing {

struct SampleTensor {
  Shape shape;
  std::vector<float> values;

  std::string bytes() const {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
  }
};

using SampleTensors = std::map<std::string, SampleTensor>;

inline std::string safetensors_of(const std::string& header, const std::string& elements) {
  std::string bytes;
  sdk::put_fixed<uint64_t>(bytes, header.size());
  return bytes + header + elements;
}

/// With no padding, so the elements are unaligned as often as not.
inline std::string safetensors_of(const SampleTensors& tensors) {
  std::string header;
  std::string elements;
  for (const auto& [name, tensor] : tensors) {
    const size_t begin = elements.size();
    elements += tensor.bytes();
    header += std::format(R"({}"{}":{{"dtype":"F32","shape":{},"data_offsets":[{},{}]}})",
                          header.empty() ? "" : ",", name, describe(tensor.shape), begin,
                          elements.size());
  }
  return safetensors_of('{' + header + '}', elements);
}

inline SampleTensors drawn(const std::map<std::string, Shape>& shapes) {
  Dice dice(shapes.size());
  SampleTensors tensors;
  for (const auto& [name, shape] : shapes) {
    SampleTensor& tensor = tensors[name] = {shape};
    for (int64_t index = 0; index < element_count(shape); ++index) {
      tensor.values.push_back(static_cast<float>(dice.below(1U << 20U)) / 1e6F);
    }
  }
  return tensors;
}

inline SampleTensors gpt2_tensors(const std::string& prefix = "transformer.") {
  std::map<std::string, Shape> shapes{{prefix + "wte.weight", {11, 6}},
                                      {prefix + "wpe.weight", {9, 6}}};
  const std::map<std::string, Shape> layers{{"ln_f", {6}},
                                            {"h.0.ln_1", {6}},
                                            {"h.0.attn.c_attn", {6, 18}},
                                            {"h.0.ln_2", {6}},
                                            {"h.0.attn.c_proj", {6, 6}},
                                            {"h.0.mlp.c_fc", {6, 10}},
                                            {"h.0.mlp.c_proj", {10, 6}}};
  for (const auto& [name, shape] : layers) {
    shapes[prefix + name + ".weight"] = shape;
    shapes[prefix + name + ".bias"] = {shape.back()};
  }
  return drawn(shapes);
}

/// A later field takes the place of an earlier one.
inline std::string gpt2_config(const std::string& more = "") {
  return R"({"model_type": "gpt2", "vocab_size": 11, "n_positions": 9, "n_embd": 6, "n_layer": 1,
             "n_head": 2, "n_inner": 10)" +
         (more.empty() ? "" : ", " + more) + '}';
}

inline SampleTensors llama_tensors() {
  return drawn({{"model.embed_tokens.weight", {11, 8}},
                {"lm_head.weight", {11, 8}},
                {"model.norm.weight", {8}},
                {"model.layers.0.input_layernorm.weight", {8}},
                {"model.layers.0.post_attention_layernorm.weight", {8}},
                {"model.layers.0.self_attn.q_proj.weight", {8, 8}},
                {"model.layers.0.self_attn.k_proj.weight", {4, 8}},
                {"model.layers.0.self_attn.v_proj.weight", {4, 8}},
                {"model.layers.0.self_attn.o_proj.weight", {8, 8}},
                {"model.layers.0.mlp.gate_proj.weight", {5, 8}},
                {"model.layers.0.mlp.up_proj.weight", {5, 8}},
                {"model.layers.0.mlp.down_proj.weight", {8, 5}}});
}

inline std::string llama_config(const std::string& more = "") {
  return R"({"model_type": "llama", "vocab_size": 11, "hidden_size": 8, "intermediate_size": 5,
             "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1,
             "head_dim": 4)" +
         (more.empty() ? "" : ", " + more) + '}';
}

/// A model's folder, and the plugin.
class SampleModel {
 public:
  SampleModel(const std::string& config, const SampleTensors& tensors) {
    write("config.json", config);
    write("model.safetensors", safetensors_of(tensors));
  }

  std::filesystem::path path() const { return scratch.path() / "model"; }
  void write(const std::string& name, const std::string& bytes) const {
    scratch.write("model/" + name, bytes);
  }

  CheckpointReader& stored() {
    ours_.reset();
    stored_ = hf->open(path());
    REQUIRE(stored_ != nullptr);
    return *stored_;
  }

  CheckpointReader& ours() {
    auto view = stored().translated({});
    ours_ = std::move(view);
    return *ours_;
  }

  ScratchFolder scratch;
  Loaded<Checkpointer> hf{"hf"};

 private:
  std::unique_ptr<CheckpointReader> stored_;
  std::unique_ptr<CheckpointReader> ours_;
};

}  // namespace trainer::testing
