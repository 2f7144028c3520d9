#pragma once

#include "loader/catalog.h"
#include "restore/checkpoint_finder.h"

namespace trainer {

/// What a ModelExporter is promised. `overrides` may add what the checkpoint does not tell of its
/// model, and change its tokenizer.
OptionValues options_to_export(FoundCheckpoint& checkpoint, const Settings& overrides,
                               CheckpointFinder& finder, Catalog& catalog);

/// Makes `optimizer.lr` the rate of the next update, which some programs keep with the optimizer.
void set_next_rate(OptionValues& options, FoundCheckpoint& checkpoint, Catalog& catalog);

}  // namespace trainer
