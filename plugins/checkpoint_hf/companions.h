// The files of an exported model beside its weights.
#pragma once

#include <map>
#include <string>

#include "decoder.h"

namespace trainer::hf {

/// By name.
using FileContents = std::map<std::string, std::string>;

/// config.json, generation_config.json and the tokenizer. `options` are as a ModelExporter gets
/// them. Throws a Refusal if no family fits.
FileContents companions_of(const Decoder& decoder, DType dtype, const OptionValues& options);

/// The same but for config.json, for a folder that has none.
FileContents adapter_companions_of(const Decoder& decoder, const OptionValues& options);

}  // namespace trainer::hf
