// Model Zoo's names and memory orders for GPT-2 and Llama.
#pragma once

#include <filesystem>
#include <memory>

#include <trainer/api/checkpoint_reader.h>

namespace trainer::mdl::modelzoo {

/// Also true for the training state of any other model, whose weights then keep their names.
bool is_layout_of(const CheckpointReader& stored);

// Each returns a view of a reader that must outlive it, or throws a Refusal.

/// `stated` is as for CheckpointReader::translated.
std::unique_ptr<CheckpointReader> to_ours(CheckpointReader& theirs,
                                          const std::filesystem::path& file,
                                          const OptionValues& stated);
/// The facts must tell the run's options.
std::unique_ptr<CheckpointReader> from_ours(CheckpointReader& ours);

}  // namespace trainer::mdl::modelzoo
