// The files of an exported model beside its weights.
#pragma once

#include <map>
#include <optional>
#include <string>

#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::hf {

/// Maps the name of a file to its bytes.
using FileContents = std::map<std::string, std::string>;

/// config.json, generation_config.json and the tokenizer. `options` are as a ModelExporter gets
/// them. Throws a Refusal if no family fits. With no `dtype` there is no config.json, as in an
/// adapter's folder.
FileContents companions_of(const sdk::DecoderSpec& decoder, std::optional<DType> dtype,
                           const OptionValues& options);

}  // namespace trainer::hf
