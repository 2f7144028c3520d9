// Rank 0's checks for checkpoints that lie where this start does not look, or belong elsewhere.
#pragma once

#include "loader/catalog.h"
#include "restore/resume.h"

namespace trainer {

/// Keeps changed [checkpoint] options from hiding saved steps, which would be lost unasked.
void check_no_checkpoint_is_missed(const ResumePoint& resume, const RunFolder& folder,
                                   Catalog& catalog);

/// Keeps a run whose checkpoints have all gone, as on an unmounted volume, from starting over.
void check_no_checkpoint_is_lost(const ResumePoint& resume, const RunFolder& folder);

/// A run may move, and leave its checkpoints behind; two folders may not share them.
void check_no_checkpoint_is_taken(const ResumePoint& resume, const RunFolder& folder,
                                  Catalog& catalog);

}  // namespace trainer
