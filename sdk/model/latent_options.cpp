#include <algorithm>
#include <format>

#include <trainer/sdk/model/decoder_options.h>

namespace trainer::sdk {

void declare_latent_attention(Options& options) {
  const auto size = [&](const char* name, const char* help) -> Option& {
    return declare_fixed(options, name, OptionType::integer, help)
        .at_least(1)
        .at_most(DecoderSpec::largest_extent);
  };
  size("latent.kv_rank",
       "Turns multi-head latent attention (MLA) on: the rank of the key and value compression");
  size("latent.query_rank",
       "The rank of the query compression; without it, queries are projected directly");
  size("latent.value_dim", "The width of a head's values").by_default_from("head_dim - rope_dim");
  declare_fixed(options, "latent.interleave", OptionType::boolean,
                "RoPE rotates adjacent channels together, as in DeepSeek's weights")
      .by_default_from("true");
}

LatentAttention resolve_latent_attention(Options& options, const DecoderSpec& spec) {
  if (!options.has("latent.kv_rank")) {
    refuse_options_under(options, "latent.", "it has no effect without model.latent.kv_rank");
    return {};
  }
  if (!spec.arch.rotary || spec.qkv_bias || spec.qk_norm != QkNorm::none || spec.attention_gate ||
      spec.attention_sinks) {
    options.refuse("latent.kv_rank",
                   "latent attention needs model.arch = llama, without bias, qk_norm, "
                   "attention_gate and attention_sinks");
  }
  if (spec.kv_heads != spec.heads) {
    options.refuse("kv_heads",
                   std::format("with latent attention it must equal model.heads ({})", spec.heads));
  }
  const int64_t rope_dim =
      options.resolve("rope_dim", std::max<int64_t>(2, spec.head_dim / 4 * 2)).integer();
  if (rope_dim >= spec.head_dim) {
    options.refuse("rope_dim",
                   std::format("with latent attention it must be less than model.head_dim ({})",
                               spec.head_dim));
  }
  const LatentAttention latent{
      .key_value_rank = options.integer("latent.kv_rank"),
      .query_rank = options.has("latent.query_rank") ? options.integer("latent.query_rank") : 0,
      .value_dim = options.resolve("latent.value_dim", spec.head_dim - rope_dim).integer(),
      .interleaves_pairs = options.resolve("latent.interleave", true).boolean()};
  if (latent.value_dim > spec.head_dim) {
    options.refuse("latent.value_dim",
                   std::format("it cannot exceed model.head_dim ({})", spec.head_dim));
  }
  return latent;
}

}  // namespace trainer::sdk
