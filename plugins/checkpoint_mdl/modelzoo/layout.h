// Model Zoo's names and memory orders for GPT-2 and Llama.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::mdl::modelzoo {

bool is_layout_of(const std::vector<StoredArray>& arrays);

// Each returns a view of a reader that must outlive it, or throws a Refusal.

/// The weights, AdamW's moments and the step. `stated` is as for CheckpointReader::translated.
std::unique_ptr<CheckpointReader> to_ours(CheckpointReader& theirs,
                                          const std::filesystem::path& file,
                                          const OptionValues& stated);
/// The weights, the step and the model's configuration, which the facts must tell.
std::unique_ptr<CheckpointReader> from_ours(CheckpointReader& ours);

}  // namespace trainer::mdl::modelzoo
