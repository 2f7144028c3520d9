#include <algorithm>
#include <cmath>
#include <format>
#include <utility>

#include <trainer/sdk/io/spelling.h>

#include "modelzoo/config/parts.h"
#include "modelzoo/config/vocabulary.h"

namespace trainer::mdl::modelzoo {
namespace {

constexpr const char* mixed_architecture =
    "trainer lacks this mix of parts: it has LayerNorm with learned positions and a plain MLP, and "
    "RMSNorm with rotary positions and a gated MLP";

void refuse_other_arithmetic(ConfigTranslation& books, const std::string& model) {
  struct Feature {
    const char* key;
    Value usual;
    const char* name;
  };
  for (const auto& [key, usual, name] : std::initializer_list<Feature>{
           {"attention_type", "scaled_dot_product", "other kinds of attention"},
           {"attention_sink_tokens", {}, "first tokens that stay in the window"},
           {"attention_vertical_column_spacing", {}, "sparse attention"},
           {"attention_vertical_column_width", {}, "sparse attention"},
           {"attention_chunk_size", {}, "chunked attention"},
           {"fixed_sparse_attention", {}, "sparse attention"},
           {"scale_qk_dot_by_layer_idx", false, "scores that are scaled by the depth"},
           {"embedding_layer_norm", false, "a norm of the embeddings"},
           {"norm_first", true, "norms of the residual stream itself"},
           {"position_embedding_offset", 0, "an offset of the positions"},
           {"constant_pos_embedding", {}, "constant positions"},
           {"rel_distance_mode", "default", "capped and grouped distances"},
           {"moe.num_experts", 1, "mixtures of experts"},
           {"moe_params.num_experts", 1, "mixtures of experts"}}) {
    books.require(model + key, usual, name);
  }
}

void translate_window_and_caps(ConfigTranslation& books, const std::string& model) {
  for (const auto& [theirs, ours] :
       {std::pair("attention_logit_softcapping", "model.score_softcap"),
        std::pair("final_logit_softcapping", "model.logit_softcap")}) {
    if (const double cap = books.real(model + theirs, 0); cap != 0) {
      books.set(ours, cap, theirs);
    }
  }
  const int64_t window = books.integer(model + "attention_sliding_window_length", 0);
  const std::string every_other = "sliding_window_every_other_decoder_layer";
  if (window == 0) {
    return;
  }
  if (books.boolean(model + every_other, false)) {
    Value::List types{"full_attention", "sliding_attention"};
    if (books.text(model + every_other + "_pattern") == "sliding_window_first") {
      std::swap(types[0], types[1]);
    }
    books.set("model.layer_types", types, every_other);
  }
  books.set("model.sliding_window", window, "attention_sliding_window_length");
}

/// These have weights of their own, or another order of them, which we read from no checkpoint.
void translate_further_weights(ConfigTranslation& books, const std::string& model,
                               const sdk::Architecture& arch, int64_t head_dim, Source source) {
  const auto set = [&](const char* ours, const Value& value, const char* theirs) {
    source == Source::configuration
        ? books.set(ours, value, theirs)
        : books.refuse(model + theirs,
                       "trainer lacks a reader of such a checkpoint; convert it to Hugging Face's "
                       "format with Model Zoo's converter");
  };
  if (books.boolean(model + "norm_first_sandwich", false)) {
    set("model.norm_placement", "both", "norm_first_sandwich");
  }
  if (books.boolean(model + "use_sink_token", false)) {
    set("model.attention_sinks", true, "use_sink_token");
  }
  if (const std::string norm = books.text(model + "attention_qk_norm_layer"); !norm.empty()) {
    if (norm != "rmsnorm" || !arch.rotary ||
        books.real(model + "attention_qk_norm_eps", 1e-5) != books.option("model.norm_eps")) {
      books.refuse(model + "attention_qk_norm_layer",
                   "trainer lacks other norms of queries and keys than an rmsnorm that is like the "
                   "model's others, its epsilon included");
    } else {
      set("model.qk_norm", true, "attention_qk_norm_layer");
    }
  }
  if (!arch.rotary) {
    return;
  }
  // The default is a quarter of a head.
  if (const int64_t dim = books.integer(model + "rotary_dim", head_dim / 4); dim != head_dim) {
    set("model.rope_dim", dim, "rotary_dim");
  }
}

void translate_yarn(ConfigTranslation& books, const std::string& arguments, double factor) {
  books.require(arguments + "extrapolation_factor", 1, "another extrapolation_factor than 1");
  for (const std::string name : {"beta_fast", "beta_slow", "truncate"}) {
    books.carry(arguments + name, "model.rope_scaling." + name);
  }
  if (factor > 1 && (books.has(arguments + "mscale_a") || books.has(arguments + "mscale_b"))) {
    books.set("model.rope_scaling.attention_factor",
              (books.real(arguments + "mscale_a", 0.1) * std::log(factor)) +
                  books.real(arguments + "mscale_b", 1),
              "mscale_a, mscale_b");
  }
}

/// Model Zoo chooses between the two lists once, by max_position_embeddings.
void translate_longrope(ConfigTranslation& books, const std::string& arguments, double factor) {
  const std::string chosen = factor > 1 ? "long" : "short";
  const Value factors = books.take(arguments + chosen + "_factor");
  for (const char* ours : {"model.rope_scaling.short_factor", "model.rope_scaling.long_factor"}) {
    books.set(ours, factors, chosen + "_factor");
  }
  const std::string own = arguments + chosen + "_mscale";
  books.carry(books.has(own) ? own : arguments + "attention_factor",
              "model.rope_scaling.attention_factor");
  books.pass_over("short_* long_* attention_factor", idle_there, arguments);
}

void translate_rotary(ConfigTranslation& books, const std::string& model) {
  books.set("model.rope_theta", books.real(model + "rope_theta", 10000), "rope_theta");
  const std::string type = sdk::lower_case(books.text(model + "pos_scaling_type", "linear"));
  const std::string arguments = model + "pos_scaling_extra_args.";
  double factor = books.real(model + "pos_scaling_factor", 1);
  if (type == "linear" && factor == 1) {
    return;
  }
  books.set("model.rope_scaling.type", type, "pos_scaling_type");
  if (type == "llama3") {
    for (const auto& [ours, theirs] : rope_arguments) {
      books.carry(arguments + theirs, ours);
    }
  } else if (type == "yarn" || type == "longrope") {
    const std::string key = arguments + "original_max_position_embeddings";
    const int64_t original = books.integer(key, 0);
    if (original < 1) {
      books.refuse(key, "this scaling needs it");
    }
    books.set("model.rope_scaling.original_max_positions", original,
              "original_max_position_embeddings");
    if (type == "longrope") {
      factor = books.real(model + "max_position_embeddings", 1024) / static_cast<double>(original);
    }
    (type == "yarn" ? translate_yarn : translate_longrope)(books, arguments, factor);
  } else if (type != "linear") {
    books.refuse(model + "pos_scaling_type",
                 "trainer lacks scalings other than linear, llama3, yarn and longrope");
  }
  books.set("model.rope_scaling.factor", factor, "pos_scaling_factor");
}

void translate_mup(ConfigTranslation& books, const std::string& model) {
  const bool is_mup = books.has(model + "mup_base_hidden_size");
  for (const auto& [ours, theirs, needs_base] : mup_options) {
    const std::string key = model + theirs;
    if (!books.has(key) || (needs_base && !is_mup)) {
      continue;
    }
    if (std::string_view(theirs).starts_with("scale_")) {
      const bool is_on = books.boolean(key, false);
      books.set(ours, is_on || is_mup ? Value(is_on) : Value(), theirs);
    } else if (std::string_view(theirs).starts_with("mup_base_")) {
      books.set(ours, books.integer(key, 1), theirs);
    } else if (const double factor = books.real(key, 1); factor != 0 && (factor != 1 || is_mup)) {
      books.set(ours, factor, theirs);  // Model Zoo reads an alpha of 0 as 1.
    }
  }
  if (const double scale = books.real(model + "output_logits_scale", 1); scale != 0 && scale != 1) {
    books.set("model.logit_scale", scale, "output_logits_scale");
  }
}

Value translate_biases(ConfigTranslation& books, const std::string& model,
                       const sdk::Architecture& arch) {
  const bool of_qkv = books.boolean(model + "use_projection_bias_in_attention", true);
  const bool of_output = books.boolean(model + "use_ffn_bias_in_attention", true);
  const bool of_mlp = books.boolean(model + "use_ffn_bias", true);
  const bool of_norms = arch.norm == sdk::Architecture::Norm::rms
                            ? of_mlp
                            : books.text(model + "norm_type", "layernorm") == "layernorm";
  if (of_output != of_mlp || of_norms != of_mlp || (of_mlp && !of_qkv)) {
    books.refuse(model + "use_ffn_bias",
                 "trainer lacks this choice of biases: it has them in all layers and LayerNorms, "
                 "in none, or only for queries, keys and values");
  }
  books.require(model + "use_bias_in_output", false, "a bias in the head");
  return of_qkv && !of_mlp ? Value("qkv") : Value(of_mlp);
}

void translate_dropout(ConfigTranslation& books, const Sections& sections) {
  const std::string& model = sections.model;
  const double rate = books.real(model + "dropout_rate", 0.1);
  books.set("model.dropout", rate, "dropout_rate");
  if (!sections.is_flat && rate != 0.1 &&
      std::ranges::count(books.children(sections.init + "model"), "attention_dropout_rate") == 0) {
    books.refuse(model + "attention_dropout_rate",
                 "left out, it is 0.1 in recent releases, and trainer has one dropout rate; set it "
                 "to dropout_rate");
  }
  for (const char* key : {"attention_dropout_rate", "embedding_dropout_rate", "embd_pdrop"}) {
    books.require(model + key, rate, "a dropout rate other than dropout_rate for some sites");
  }
}

double deviation_of(ConfigTranslation& books, const std::string& key, double fallback) {
  if (!books.has(key)) {
    return fallback;
  }
  if (const std::string name = books.text(key + ".name");
      (name != "normal" && name != "truncated_normal") || books.real(key + ".mean", 0) != 0) {
    books.refuse(key,
                 "trainer lacks initializers other than a normal one around 0; set it to null for "
                 "the usual one");
  }
  books.pass_over("a b", "The initial weights are not cut off", key + '.');
  return books.real(key + ".std", 0.05);
}

void translate_initialisation(ConfigTranslation& books, const std::string& model, int64_t layers) {
  if (!books.option("run.init_from").empty()) {
    books.pass_over("*initializer initializer_range", "The weights come from a checkpoint", model);
    return;
  }
  books.note(
      "The initial weights are normal, where Model Zoo truncates most at two standard deviations.");
  const auto differ = [](double one, double other) { return std::abs(one - other) > 1e-3 * other; };
  const double range = books.real(model + "initializer_range", 0.02);
  const double inner = deviation_of(books, model + "initializer", range);
  books.set("model.init_std", inner,
            books.has(model + "initializer") ? "initializer" : "initializer_range");
  if (const double of_mlps = deviation_of(books, model + "ffn_initializer", inner);
      differ(of_mlps, inner)) {
    books.refuse(model + "ffn_initializer",
                 std::format("trainer lacks a standard deviation of {:.4g} for the MLPs beside "
                             "{:.4g} for attention; set it to null",
                             of_mlps, inner));
  }
  if (const double tables = deviation_of(books, model + "embedding_initializer", range);
      differ(tables, inner)) {
    books.set("model.embedding_init_std", tables, "embedding_initializer");
  }
  // Under muP Model Zoo divides by the depth even an initializer that is given.
  const bool is_mup = books.has(model + "mup_base_hidden_size");
  const double depth = std::sqrt(2 * static_cast<double>(layers));
  const double usual = is_mup ? range : books.has(model + "initializer") ? inner : range / depth;
  const double given = deviation_of(books, model + "output_layer_initializer", usual);
  if (const double of_mlps =
          deviation_of(books, model + "ffn_output_layer_initializer", is_mup ? range : given);
      differ(of_mlps, given)) {
    books.set("model.mlp_output_init_std", of_mlps / (is_mup ? depth : 1),
              "ffn_output_layer_initializer");
  }
  if (const double output = given / (is_mup ? depth : 1); differ(output, inner / depth)) {
    books.set("model.output_init_std", output, "output_layer_initializer");
  }
}

void translate_loss(ConfigTranslation& books, const std::string& model) {
  if (books.text(model + "loss_scaling", "num_tokens") == "num_tokens") {
    books.pass_over(model + "loss_weight", idle_there);
    return;
  }
  const double tokens = books.option("data.sequence_length").real();
  if (std::abs((books.real(model + "loss_weight", 1) * tokens) - 1) > 1e-2) {
    books.refuse(model + "loss_scaling",
                 "trainer lacks a loss that is not the mean over the targets");
  }
  books.note(
      "The loss is divided by the targets of a step. That is loss_scaling's only where no token is "
      "masked.");
}

}  // namespace

void translate_arithmetic(ConfigTranslation& books, const Sections& sections,
                          const sdk::Architecture& arch, int64_t head_dim, Source source) {
  const std::string& model = sections.model;
  refuse_other_arithmetic(books, model);
  books.require(model + "position_embedding_type", arch.rotary ? "rotary" : "learned",
                "such positions, in this architecture");
  const bool is_rms = arch.norm == sdk::Architecture::Norm::rms;
  const std::string norm = books.text(model + "norm_type", is_rms ? "rmsnorm" : "layernorm");
  if (is_rms ? norm != "rmsnorm" : !norm.ends_with("layernorm")) {
    books.refuse(model + "norm_type", mixed_architecture);
  }
  const std::string theirs = books.text(model + "nonlinearity", arch.gated_mlp ? "swiglu" : "gelu");
  const auto* activation = std::ranges::find(activations, theirs, &Activation::theirs);
  if (activation == activations.end() || activation->is_gated != arch.gated_mlp) {
    books.refuse(model + "nonlinearity", activation == activations.end()
                                             ? "trainer lacks this activation"
                                             : mixed_architecture);
  } else {
    books.set("model.activation", activation->ours, "nonlinearity");
  }
  books.set("model.norm_eps", books.real(model + "layer_norm_epsilon", 1e-5), "layer_norm_epsilon");
  if (arch.rotary) {
    translate_rotary(books, model);
  }
  translate_window_and_caps(books, model);
  translate_further_weights(books, model, arch, head_dim, source);
  translate_mup(books, model);
}

sdk::DecoderSpec translate_model(ConfigTranslation& books, const Sections& sections) {
  const std::string& model = sections.model;
  const auto size = [&](const char* ours, const char* theirs, int64_t fallback) {
    const int64_t given = books.integer(model + theirs, fallback);
    books.set(ours, given, theirs);
    return std::clamp<int64_t>(given, 1, sdk::DecoderSpec::largest_extent);
  };
  if (const std::string name = sdk::lower_case(books.text(model + "name", "gpt2"));
      name != "gpt2" && name != "gpt3" && name != "llama" && name != "llamamodel" &&
      name != "mistral" && name != "gemma2") {
    books.refuse(model + "name",
                 "trainer lacks models other than gpt2, gpt3, llama, mistral and gemma2");
  }
  const bool is_rotary = books.peek(model + "position_embedding_type") == Value("rotary");
  const sdk::Architecture& arch = sdk::Architecture::named(is_rotary ? "llama" : "gpt2");
  for (const char* key : {"norm_type", "nonlinearity"}) {
    if (is_rotary && !books.has(model + key)) {
      books.refuse(model + key, mixed_architecture);
    }
  }
  books.set("model.arch", arch.name, "position_embedding_type");
  const int64_t layers =
      std::min(size("model.layers", "num_hidden_layers", 12), sdk::DecoderSpec::largest_count);
  const int64_t width = size("model.width", "hidden_size", 768);
  const int64_t heads = size("model.heads", "num_heads", 12);
  const std::string attention = books.text(model + "attention_module", "aiayn_attention");
  if (attention == "multiquery_attention") {
    size("model.kv_heads", "extra_attention_params.num_kv_groups", 1);
  } else if (attention == "aiayn_attention") {
    books.set("model.kv_heads", heads, "num_heads");
  } else {
    books.refuse(model + "attention_module", "trainer lacks other kinds of attention");
  }
  const int64_t head_dim = books.integer(model + "attention_inner_dim", width) / heads;
  books.set("model.head_dim", head_dim);
  size("model.mlp_width", "filter_size", 3072);
  size("model.vocab_size", "vocab_size", 50257);
  size("model.max_positions", "max_position_embeddings", 1024);
  const bool is_tied = books.boolean(model + "share_embedding_weights", true);
  books.set("model.tie_embeddings", is_tied, "share_embedding_weights");
  const Value bias = translate_biases(books, model, arch);
  books.set("model.bias", bias, "use_ffn_bias");
  books.require(model + "num_extra_input_vocab_tokens", 0, "tokens that are only inputs");
  translate_arithmetic(books, sections, arch, head_dim, Source::configuration);
  translate_dropout(books, sections);
  translate_initialisation(books, model, layers);
  translate_loss(books, model);

  books.pass_over(
      "attention_softmax_fp32 attention_kernel extra_attention_params.attention_kernel "
      "boundary_casting fold_rope_consts use_experimental_flex_api",
      for_their_cluster, model);
  books.pass_over(
      "rotary_dim rope_theta pos_scaling_* output_logits_alpha scale_output_logits_by_d "
      "num_relative_attention_buckets alibi_trainable_slopes attention_qk_norm_eps "
      "sliding_window_every_* moe moe_params",
      idle_there, model);
  books.pass_over("start_token stop_sequences max_tokens temperature top_k top_p loop_dim",
                  "They are for generation, which has flags here", model);
  books.pass_over(model + "compute_eval_metrics", for_their_logs);

  return {.arch = arch,
          .layers = layers,
          .qkv_bias = bias != Value(false),
          .other_biases = bias == Value(true),
          .tie_embeddings = is_tied};
}

}  // namespace trainer::mdl::modelzoo
