// What the files share that declare the decoder's options and turn them into a DecoderSpec.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::sdk {

/// Declares an option that a resume cannot change.
Option& declare_fixed(Options& options, std::string name, OptionType type, std::string help);
/// The shortest form of a list that repeats through the layers.
Value::List pattern_in(const Options& options, std::string_view name, int64_t layers);
/// Refuses the first option that has a value and whose name begins so.
void refuse_options_under(const Options& options, std::string_view prefix, std::string_view reason);

void declare_rotary(Options& options);
/// `spec` has its sizes and the types of its layers.
void resolve_rotary(Options& options, DecoderSpec& spec);

void declare_latent_attention(Options& options);
/// `spec` has all but its rotary positions, of which this settles `rope_dim`.
LatentAttention resolve_latent_attention(Options& options, const DecoderSpec& spec);

void declare_experts(Options& options);
/// `spec` has its sizes.
Mixture resolve_experts(Options& options, const DecoderSpec& spec);

}  // namespace trainer::sdk
