#include <atomic>

#include <trainer/sdk/checkpoint/box.h>

#include "samples.h"

namespace trainer::testing {
namespace {

class ReadCounter final : public sdk::FileSystem {
 public:
  ssize_t read(const sdk::File& file, uint64_t offset, std::span<std::byte> destination) override {
    bytes += destination.size();
    return FileSystem::read(file, offset, destination);
  }

  std::atomic<size_t> bytes = 0;

 private:
  sdk::FileSystemInUse in_use_{*this};
};

/// So many of a matrix's columns, as rows.
SampleTensor columns_of(const SampleTensor& matrix, int64_t first, int64_t count) {
  SampleTensor rows{{count, matrix.shape[0]}};
  for (int64_t column = first; column < first + count; ++column) {
    for (int64_t row = 0; row < matrix.shape[0]; ++row) {
      rows.values.push_back(matrix.values[(row * matrix.shape[1]) + column]);
    }
  }
  return rows;
}

Value option_of(const std::string& config, const std::string& key) {
  SampleModel model(config, {});
  const OptionValues& options = model.ours().facts().options;
  return options.contains(key) ? options.at(key) : Value();
}

TEST_CASE("any slice of GPT-2's fused and transposed weights is right, and no more is read") {
  for (const std::string prefix : {"transformer.", ""}) {
    SampleTensors tensors = gpt2_tensors(prefix);
    tensors[prefix + "h.0.attn.bias"] = {{1, 1, 1, 1}, {1}};
    tensors[prefix + "h.0.attn.masked_bias"] = {{}, {-1e4}};
    SampleModel model(gpt2_config(), tensors);
    const SampleTensor& fused = tensors[prefix + "h.0.attn.c_attn.weight"];
    const std::vector<float>& biases = tensors[prefix + "h.0.attn.c_attn.bias"].values;
    const SampleTensors expected{
        {"embed_tokens.weight", tensors[prefix + "wte.weight"]},
        {"layers.0.self_attn.q_proj.weight", columns_of(fused, 0, 6)},
        {"layers.0.self_attn.k_proj.weight", columns_of(fused, 6, 6)},
        {"layers.0.self_attn.v_proj.weight", columns_of(fused, 12, 6)},
        {"layers.0.self_attn.v_proj.bias", {{6}, {biases.begin() + 12, biases.end()}}},
        {"layers.0.mlp.up_proj.weight",
         columns_of(tensors[prefix + "h.0.mlp.c_fc.weight"], 0, 10)}};
    CheckpointReader& ours = model.ours();
    CHECK(ours.arrays().size() == 20);
    Dice dice(1);
    for (const auto& [name, tensor] : expected) {
      for (int trial = 0; trial < 40; ++trial) {
        const Slice slice = dice.slice_of(tensor.shape);
        const ReadCounter counter;
        CHECK(read_array(ours, {"model", name}, slice) == cut(tensor.bytes(), tensor.shape, slice));
        CHECK(counter.bytes == sdk::size_of(slice, DType::float32));
      }
    }
  }
}

TEST_CASE("a tensor that takes several tasks is read whole and in part") {
  const SampleTensors tensors = drawn({{"large", {2100, 1030}}});
  SampleModel model("{}", tensors);
  const std::string bytes = tensors.at("large").bytes();
  const Slice most{{3, 1}, {2090, 1020}};
  CHECK((read_array(model.stored(), {"large"}) == bytes));
  CHECK((read_array(model.stored(), {"large"}, most) == cut(bytes, {2100, 1030}, most)));
}

TEST_CASE("absent fields have the defaults of transformers") {
  CHECK(option_of(R"({"model_type": "gpt2"})", "model.mlp_width") == Value(3072));
  CHECK(option_of(R"({"model_type": "llama"})", "model.norm_eps") == Value(1e-6));
  CHECK(option_of(R"({"model_type": "llama"})", "model.tie_embeddings") == Value(false));
  CHECK(option_of(R"({"model_type": "mistral"})", "model.kv_heads") == Value(8));
  CHECK(option_of(R"({"model_type": "mistral", "num_key_value_heads": null})", "model.kv_heads") ==
        Value(32));
  CHECK(option_of(R"({"model_type": "qwen3", "hidden_size": 64})", "model.head_dim") == Value(128));
}

TEST_CASE("a window counts if any layer has it") {
  const std::string qwen = R"("model_type": "qwen2", "sliding_window": 7)";
  const std::string sliding = qwen + R"(, "use_sliding_window": true)";
  for (const auto& [fields, window] : std::map<std::string, Value>{
           {R"("sliding_window": 7)", {}},
           {R"("model_type": "mistral")", 4096},
           {R"("model_type": "mistral", "sliding_window": null)", {}},
           {qwen + R"(, "max_window_layers": 0)", {}},
           {sliding, {}},
           {sliding + R"(, "max_window_layers": 0)", 7},
           {sliding + R"(, "layer_types": ["sliding_attention"])", 7},
           {sliding + R"(, "max_window_layers": 0, "layer_types": ["full_attention"])", {}}}) {
    CAPTURE(fields);
    CHECK(option_of(llama_config(fields), "model.sliding_window") == window);
    CHECK(option_of(llama_config(fields), "data.sequence_length") == Value(1024));
  }
}

TEST_CASE("a field that would change the arithmetic is refused by name") {
  const std::multimap<std::string, std::string> configs{
      {"quantization_config", llama_config(R"("quantization_config": {"bits": 4})")},
      {"auto_map", llama_config(R"("auto_map": {"AutoModel": "own.Model"})")},
      {"rope_scaling.type", llama_config(R"("rope_scaling": {"type": "dynamic", "factor": 2})")},
      {"rope_parameters.rope_type",
       llama_config(R"("rope_parameters": {"rope_type": "proportional"})")},
      {"rope_parameters", llama_config(R"("rope_parameters": {"full_attention": {}})")},
      {"rope_scaling.factor", llama_config(R"("rope_scaling": {"rope_type": "linear"})")},
      {"rope_scaling", llama_config(R"("rope_scaling": "linear")")},
      {"partial_rotary_factor", llama_config(R"("partial_rotary_factor": 0.5)")},
      {"attention_bias", llama_config(R"("attention_bias": true)")},
      {"attention_bias", llama_config(R"("model_type": "qwen3", "attention_bias": true)")},
      {"mlp_bias", llama_config(R"("mlp_bias": true)")},
      {"hidden_act", llama_config(R"("hidden_act": "relu2")")},
      {"layer_types", llama_config(R"("model_type": "qwen2", "layer_types": ["linear"])")},
      {"is_causal", llama_config(R"("is_causal": false)")},
      {"model_type", llama_config(R"("model_type": "gemma")")},
      {"model_type", "{}"},
      {"num_hidden_layers", llama_config(R"("num_hidden_layers": 1000000000000)")},
      {"num_attention_heads", llama_config(R"("num_attention_heads": 0)")},
      {"hidden_size", llama_config(R"("hidden_size": "8")")},
      {"rms_norm_eps", llama_config(R"("rms_norm_eps": -1)")},
      {"scale_attn_weights", gpt2_config(R"("scale_attn_weights": false)")},
      {"scale_attn_by_inverse_layer_idx",
       gpt2_config(R"("scale_attn_by_inverse_layer_idx": true)")},
      {"add_cross_attention", gpt2_config(R"("add_cross_attention": true)")},
      {"pruned_heads", gpt2_config(R"("pruned_heads": {"0": [1]})")},
      {"activation_function", gpt2_config(R"("activation_function": "quick_gelu")")}};
  for (const auto& [field, config] : configs) {
    SampleModel model(config, {});
    check_mentions(refusal_of([&] { model.ours(); }), {"config.json has " + field + ' '});
  }
}

TEST_CASE("config.json may have a byte-order mark, or be UTF-16") {
  std::string wide = "\xff\xfe";
  for (const char letter : llama_config()) {
    wide += {letter, '\0'};
  }
  CHECK(option_of(wide, "model.width") == Value(8));
  CHECK(option_of("\xef\xbb\xbf" + llama_config() + "\r\n", "model.width") == Value(8));
}

TEST_CASE("a tied head may be stored under either name or both, but not differ") {
  const std::string config = llama_config(R"("tie_word_embeddings": true)");
  SampleTensors tensors = llama_tensors();
  SampleModel different(config, tensors);
  check_mentions(refusal_of([&] { different.ours(); }), {"tie_word_embeddings to false"});

  const SampleTensor head = tensors["model.embed_tokens.weight"] = tensors["lm_head.weight"];
  for (const char* absent : {"lm_head.weight", "model.embed_tokens.weight", "neither"}) {
    SampleTensors stored = tensors;
    stored.erase(absent);
    SampleModel model(config, stored);
    CHECK(model.ours().arrays().size() == tensors.size() - 1);
    CHECK(read_array(model.ours(), {"model", "embed_tokens.weight"}) == head.bytes());
  }
}

TEST_CASE("a tensor of another shape is refused, and one too many stays in sight") {
  SampleModel other(llama_config(R"("intermediate_size": 6)"), llama_tensors());
  check_mentions(refusal_of([&] { other.ours(); }), {"gate_proj.weight", "[6, 8]", "[5, 8]"});

  SampleTensors tensors = llama_tensors();
  tensors["score.weight"] = {{1}, {2}};
  tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {{1}, {3}};
  SampleModel model(llama_config(), tensors);
  CHECK(model.ours().arrays().size() == tensors.size() - 1);
  CHECK(describe(model.ours().arrays().back().path) == "model/unused.score.weight");
}

}  // namespace
}  // namespace trainer::testing
