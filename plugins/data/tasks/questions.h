// Reads multiple-choice questions, and words the published ones as lm-evaluation-harness does.
#pragma once

#include <vector>

#include <trainer/api/tasks.h>

#include "selection.h"

namespace trainer::data {

std::vector<Question> read_questions(const Selection& selection);

}  // namespace trainer::data
