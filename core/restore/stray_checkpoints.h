// Checks of checkpoints that lie elsewhere than this start looks, or belong elsewhere. For rank 0.
#pragma once

#include "loader/catalog.h"
#include "restore/resume.h"

namespace trainer {

/// Other [checkpoint] options than last time would drop steps unasked.
void check_no_checkpoint_is_missed(const ResumePoint& resume, const RunFolder& folder,
                                   Catalog& catalog);

/// A run whose checkpoints have all gone, as with a volume that is not mounted, would start again.
void check_no_checkpoint_is_lost(const ResumePoint& resume, const RunFolder& folder);

/// A run may move, and leave its checkpoints behind; two folders may not share them.
void check_no_checkpoint_is_taken(const ResumePoint& resume, const RunFolder& folder,
                                  Catalog& catalog);

}  // namespace trainer
