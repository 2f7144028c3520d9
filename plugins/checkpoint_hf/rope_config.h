// The fields of config.json for rotary positions. Version 4 of `transformers` has `rope_theta` and
// `rope_scaling`; version 5 has all in `rope_parameters`, and still reads the others.
#pragma once

#include "config_fields.h"
#include "families.h"

namespace trainer::hf {

/// `options` has the sizes and the window.
void read_rotary(const ConfigFields& config, const Family& family, OptionValues& options);

/// Replaces the rotary fields of `config`. Of those that we do not read, it keeps the ones that go
/// with the same type of scaling, since other programs may need them.
void write_rotary(const sdk::DecoderSpec& decoder, const Family& family, Json& config);

}  // namespace trainer::hf
