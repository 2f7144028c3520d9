// Model Zoo's configuration, which a checkpoint has under `__metadata__`.
#pragma once

#include <trainer/sdk/checkpoint/rearranged.h>
#include <trainer/sdk/io/yaml.h>

namespace trainer::mdl::modelzoo {

/// The newest; empty if there is none.
sdk::ForeignKeys params_in(const StateScalars& scalars);

/// Describes the decoder and the adapters of `ours`, which has these options. Throws a Refusal for
/// what Model Zoo could not build.
void add_metadata(sdk::Rearranged& view, const CheckpointReader& ours, const OptionValues& options);

/// A list's items go under their indices.
void add_scalar(sdk::Rearranged& view, const StatePath& path, const Value& value);

}  // namespace trainer::mdl::modelzoo
