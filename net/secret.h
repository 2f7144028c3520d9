// What the hosts of a run know each other by: TRAINER_SECRET, or else a file of the user's.
#pragma once

#include <string>

namespace trainer {

/// The first host calls this before it listens. It makes the file if there is no secret yet.
void provide_secret();

/// Derives 32 bytes from the secret. Throws a Refusal if there is none, or others can read it.
const std::string& secret_key();

/// How to give all hosts one secret, as the end of a message.
std::string secret_remedy();

}  // namespace trainer
