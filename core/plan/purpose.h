// What a command builds its network for.
#pragma once

namespace trainer {

enum class Purpose { training, evaluation, generation };

}  // namespace trainer
