// Gathers the options that an exporter needs to write a checkpoint's model.
#pragma once

#include "loader/catalog.h"
#include "restore/checkpoint_finder.h"

namespace trainer {

/// Returns what a ModelExporter is promised. `overrides` may add what the checkpoint does not
/// record of its model, and change its tokenizer.
OptionValues options_to_export(FoundCheckpoint& checkpoint, const Settings& overrides,
                               CheckpointFinder& finder, Catalog& catalog);

/// Sets `optimizer.lr` to the next update's learning rate, which some programs store with it.
void set_next_rate(OptionValues& options, FoundCheckpoint& checkpoint, Catalog& catalog);

}  // namespace trainer
