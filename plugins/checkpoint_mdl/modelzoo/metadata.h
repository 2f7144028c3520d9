// Model Zoo's configuration, which a checkpoint has under `__metadata__`.
#pragma once

#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/io/yaml.h>
#include <trainer/sdk/model/decoder_spec.h>

namespace trainer::mdl::modelzoo {

/// The newest configuration in the checkpoint; empty if there is none.
sdk::ForeignKeys params_in(const StateScalars& scalars);

/// Describes the decoder and the adapters of `ours`. Throws a Refusal for
/// what Model Zoo could not build.
void add_metadata(sdk::Rearranged& view, const CheckpointReader& ours,
                  const sdk::DecoderSpec& spec);

inline StatePath below(StatePath path, const StatePath& more) {
  path.insert(path.end(), more.begin(), more.end());
  return path;
}

/// Stores a value at `path`. The items of a list are stored under their indices.
void add_scalar(sdk::Rearranged& view, const StatePath& path, const Value& value);

}  // namespace trainer::mdl::modelzoo
