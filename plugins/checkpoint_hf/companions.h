// The files of an exported model beside its weights.
#pragma once

#include <map>
#include <string>

#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::hf {

/// Maps the name of a file to its bytes.
using FileContents = std::map<std::string, std::string>;

/// config.json, generation_config.json and the tokenizer. `options` are as a ModelExporter gets
/// them. Throws a Refusal if no family fits.
FileContents companions_of(const sdk::DecoderSpec& decoder, DType dtype,
                           const OptionValues& options);

/// The same files without config.json, which an adapter's folder does not have.
FileContents adapter_companions_of(const sdk::DecoderSpec& decoder, const OptionValues& options);

}  // namespace trainer::hf
