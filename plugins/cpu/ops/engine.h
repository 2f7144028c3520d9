// The ops turn tensors into kernel calls, and give autograd their backward passes. One that gets
// arguments it was not written for declines, and the reference then computes or refuses them.
#pragma once

#include "../int8_matmuls.h"
#include "../matmuls.h"
#include "../op_times.h"

namespace trainer {
class OpTable;
}

namespace trainer::cpu {

/// The kernels, matmuls and timers that the ops share. It outlives them.
struct Engine {
  const Kernels& kernels;
  Matmuls matmuls;
  Int8Matmuls int8;
  OpTimes times;
};

/// How many tokens' logits the head holds at a time.
int64_t tokens_per_chunk(int64_t tokens, int64_t vocabulary);

void provide_linear(OpTable& ops, Engine& engine);
void provide_head(OpTable& ops, Engine& engine);
void provide_layer_ops(OpTable& ops, Engine& engine);
void provide_attention(OpTable& ops, Engine& engine);
void provide_gated_delta(OpTable& ops, Engine& engine);
void provide_experts(OpTable& ops, Engine& engine);
void provide_update_ops(OpTable& ops, Engine& engine);
void provide_orthogonalize(OpTable& ops, Engine& engine);

}  // namespace trainer::cpu
