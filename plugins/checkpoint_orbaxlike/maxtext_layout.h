// MaxText's train state of a Llama, with its optimizer's state, as a view of ours and the reverse.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

#include "format_options.h"

namespace trainer::orbax::maxtext {

bool is_layout_of(const std::vector<StoredArray>& arrays);

// The source of a view must outlive it. Each function throws a Refusal for a model that it cannot
// translate.

/// Conventions that the checkpoint records, as our exports do, override `assumed`. `stated` has the
/// user's options of [model].
std::unique_ptr<CheckpointReader> to_ours(CheckpointReader& theirs,
                                          const std::filesystem::path& folder,
                                          MaxTextConventions assumed, const OptionValues& stated);
std::unique_ptr<CheckpointReader> from_ours(CheckpointReader& ours, bool scanned,
                                            MaxTextConventions conventions);

}  // namespace trainer::orbax::maxtext
