// Computes the log-probabilities of sequences, with no gradient.
#pragma once

#include <span>

#include "objective/sequence_batches.h"

namespace trainer {

/// As `Preparation::log_probabilities`, under the main network or a FrozenModel's. Every worker
/// calls it. Throws a Refusal for a model that does not offer its head to an objective.
at::Tensor score_sequences(const Assembly& assembly, Network& network,
                           std::span<const TokenSequence> sequences, BatchLayout layout,
                           double temperature);

}  // namespace trainer
