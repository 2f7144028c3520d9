// The gated delta rule of delta_chunk.h. A task takes one key head, with its value heads, through a
// document.
#include "delta_chunk.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

class DeltaForward {
 public:
  DeltaForward(Blocks& blocks, const DeltaCall& call, const Document& document)
      : chunk_(blocks, call, document),
        call_(call),
        states_(blocks.take(chunk_.group() * chunk_.key_dim, chunk_.value_dim)),
        outputs_(blocks.take(chunk_tokens, chunk_.value_dim)) {}

  /// `stored` is null, or has the states of all the document's value heads.
  void run(int64_t key_head, Values output, float* stored) {
    states_.clear(chunk_.group() * chunk_.key_dim);
    for_stored_rows(key_head, stored, [](float* mine, float* theirs, size_t bytes) {
      std::memcpy(mine, theirs, bytes);
    });
    for (int64_t token = 0; token < chunk_.document.tokens; token += chunk_tokens) {
      chunk_.take_keys(token, key_head);
      chunk_.take_queries(key_head);
      for (int64_t member = 0; member < chunk_.group(); ++member) {
        step((key_head * chunk_.group()) + member, state_of(member), output);
      }
    }
    for_stored_rows(key_head, stored, [](float* mine, float* theirs, size_t bytes) {
      std::memcpy(theirs, mine, bytes);
    });
  }

 private:
  Rows state_of(int64_t member) const { return {states_[member * chunk_.key_dim], states_.width}; }

  template <class Copy>
  void for_stored_rows(int64_t key_head, float* stored, Copy copy) const {
    const int64_t rows = stored != nullptr ? chunk_.group() * call_.key_dim : 0;
    for (int64_t row = 0; row < rows; ++row) {
      copy(state_of(row / call_.key_dim)[row % call_.key_dim],
           stored + (((key_head * rows) + row) * call_.value_dim), call_.value_dim * sizeof(float));
    }
  }

  void step(int64_t head, Rows state, Values output) {
    chunk_.solve(head, state);
    chunk_.score();
    multiply_into(outputs_, chunk_.count, chunk_.queries.as_left(), state, call_.key_dim,
                  [gamma = chunk_.from_start](int64_t row, Floats /*old*/, Floats sums) {
                    return gamma[row] * sums;
                  });
    multiply_into(outputs_, chunk_.count, chunk_.scores.as_left(), chunk_.updates, chunk_.count,
                  adding);
    chunk_.write(outputs_, output, call_.value_heads * call_.value_dim, head * call_.value_dim,
                 call_.value_dim);
    chunk_.advance(state);
  }

  DeltaChunk chunk_;
  const DeltaCall& call_;
  Rows states_;
  Rows outputs_;
};

}  // namespace

void delta_rule(const DeltaCall& call, Values output, float* states) {
  const auto count = static_cast<int64_t>(call.documents.size());
  const int64_t state_floats = call.value_heads * call.key_dim * call.value_dim;
  parallel(count * call.key_heads, [&](int64_t task) {
    const int64_t index = task % count;
    in_scratch<DeltaForward>(call, call.documents[index])
        .run(task / count, output, states != nullptr ? states + (index * state_floats) : nullptr);
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
