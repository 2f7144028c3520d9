// The gradients of delta_chunk.h, where dS' is that of the next state:
//   X = (I + A)⁻ᵀ (Pᵀ dO + δ K dS'),  dV = dR = β X,  dP = dO Uᵀ,  dA = -X Uᵀ
//   dQ = γ dO Sᵀ + (D dP) K,  dK = δ U dS'ᵀ - γ dR Sᵀ + (D dP)ᵀ Q + (M + Mᵀ) K with M = β D dA
//   dS = γ[last] dS' + Qᵀ γ dO - Kᵀ γ dR
// A task first computes the state before each chunk of its document again, so that the forward pass
// keeps none, and then goes through the chunks backwards.
#include "delta_chunk.h"
#include "table.h"

namespace trainer::cpu::TRAINER_ISA {
namespace {

class DeltaBackward {
 public:
  DeltaBackward(Blocks& blocks, const DeltaCall& call, const Document& document,
                const DeltaGradients& gradients)
      : chunk_(blocks, call, document),
        call_(call),
        gradients_(gradients),
        chunks_(divide_up(document.tokens, chunk_tokens)),
        state_gradients_(blocks.take(chunk_.group() * chunk_.key_dim, chunk_.value_dim)),
        transposed_state_(blocks.take(chunk_.value_dim, chunk_.key_dim)),
        transposed_updates_(blocks.take(chunk_.value_dim, chunk_tokens)),
        output_gradients_(blocks.take(chunk_tokens, chunk_.value_dim)),
        solved_(blocks.take(chunk_tokens, chunk_.value_dim)),
        score_gradients_(blocks.take(chunk_tokens, chunk_tokens)),
        system_gradients_(blocks.take(chunk_tokens, chunk_tokens)),
        query_gradients_(blocks.take(chunk_tokens, chunk_.key_dim)),
        key_gradients_(blocks.take(chunk_tokens, chunk_.key_dim)),
        through_state_(blocks.take(chunk_tokens, chunk_.key_dim)),
        states_(blocks.take(chunks_ * chunk_.group() * chunk_.key_dim, chunk_.value_dim)) {}

  void run(int64_t key_head) {
    const int64_t group = chunk_.group();
    const int64_t rows = group * chunk_.key_dim;
    states_.clear(rows);
    for (int64_t index = 0; index + 1 < chunks_; ++index) {
      chunk_.take_keys(index * chunk_tokens, key_head);
      std::memcpy(states_[(index + 1) * rows], states_[index * rows],
                  rows * states_.width * sizeof(float));
      for (int64_t member = 0; member < group; ++member) {
        const Rows state = state_in(states_, ((index + 1) * group) + member);
        chunk_.solve((key_head * group) + member, state);
        chunk_.advance(state);
      }
    }
    state_gradients_.clear(rows);
    for (int64_t index = chunks_ - 1; index >= 0; --index) {
      chunk_.take_keys(index * chunk_tokens, key_head);
      chunk_.take_queries(key_head);
      query_gradients_.clear(chunk_tokens);
      key_gradients_.clear(chunk_tokens);
      for (int64_t member = 0; member < group; ++member) {
        step((key_head * group) + member, state_in(states_, (index * group) + member),
             state_in(state_gradients_, member));
      }
      write_unscaled(query_gradients_, chunk_.queries, chunk_.query_scales, chunk_.query_length(),
                     chunk_.query_column(key_head));
      write_unscaled(key_gradients_, chunk_.keys, chunk_.key_scales, 1,
                     chunk_.key_column(key_head));
    }
  }

 private:
  Rows state_in(Rows all, int64_t index) const { return {all[index * chunk_.key_dim], all.width}; }

  void step(int64_t head, Rows state, Rows state_gradient) {
    chunk_.solve(head, state);
    chunk_.score();
    chunk_.read(gradients_.output, call_.value_heads * call_.value_dim, head * call_.value_dim,
                call_.value_dim, output_gradients_);
    solve_transposed(state_gradient);
    differentiate_products();
    scale_rows(solved_, chunk_.betas, solved_);
    chunk_.write(solved_, gradients_.qkv, chunk_.qkv_width(), chunk_.value_column(head),
                 call_.value_dim);
    differentiate_state(state, state_gradient);
    float later = 0;
    for (int64_t row = chunk_.count - 1; row >= 0; --row) {
      const int64_t at = ((chunk_.first + row) * call_.value_heads) + head;
      gradients_.log_decays[at] = later += sum_gradients_[row];
      gradients_.betas[at] = beta_gradients_[row];
    }
  }

  /// Computes X.
  void solve_transposed(Rows state_gradient) const {
    multiply_into(solved_, chunk_tokens, chunk_.keys.as_left(), state_gradient, call_.key_dim,
                  [delta = chunk_.to_end()](int64_t row, Floats /*old*/, Floats sums) {
                    return delta[row] * sums;
                  });
    multiply_into(solved_, chunk_tokens, chunk_.scores.transposed_as_left(), output_gradients_,
                  chunk_.count, adding);
    for (int64_t row = chunk_.count - 2; row >= 0; --row) {
      subtract_rows(solved_[row], solved_, chunk_.system.data + row, chunk_tokens, row + 1,
                    chunk_.count);
    }
  }

  /// Follows dP and dA to the queries, the keys, β and G.
  void differentiate_products() {
    transpose(chunk_.updates.data, chunk_tokens, chunk_.value_dim, transposed_updates_.data);
    multiply_into(score_gradients_, chunk_tokens, output_gradients_.as_left(), transposed_updates_,
                  call_.value_dim, replacing);
    multiply_into(system_gradients_, chunk_tokens, solved_.as_left(), transposed_updates_,
                  call_.value_dim, replacing);
    float column_sums[chunk_tokens] = {};
    for (int32_t row = 0; row < chunk_tokens; ++row) {
      Floats of_beta{};
      Floats of_sum{};
      for (int32_t column = 0; column < chunk_tokens; column += lanes) {
        const auto of = [=](Rows square) { return load(square[row] + column); };
        const Ints is_below = lane_numbers() + column < row;
        const Floats of_scores = of(score_gradients_) * of(chunk_.decays);
        const Floats of_system = is_below ? -of(system_gradients_) * of(chunk_.decays) : Floats{};
        const Floats per_beta = of_system * of(chunk_.key_products);
        const Floats of_decays = (is_below ? of_scores * of(chunk_.query_products) : Floats{}) +
                                 (per_beta * chunk_.betas[row]);
        of_beta += per_beta;
        of_sum += of_decays;
        store(column_sums + column, load(column_sums + column) + of_decays);
        store(score_gradients_[row] + column, of_scores);
        store(system_gradients_[row] + column, of_system * chunk_.betas[row]);
      }
      beta_gradients_[row] = sum_of(of_beta) + dot(solved_[row], chunk_.errors[row], solved_.width);
      sum_gradients_[row] = sum_of(of_sum);
    }
    for (int64_t row = 0; row < chunk_tokens; ++row) {
      sum_gradients_[row] -= column_sums[row];
    }
    const int64_t count = chunk_.count;
    multiply_into(query_gradients_, count, score_gradients_.as_left(), chunk_.keys, count, adding);
    multiply_into(key_gradients_, count, score_gradients_.transposed_as_left(), chunk_.queries,
                  count, adding);
    for (const Left left : {system_gradients_.as_left(), system_gradients_.transposed_as_left()}) {
      multiply_into(key_gradients_, count, left, chunk_.keys, count, adding);
    }
  }

  /// Adds `factors` `values` × the transposed state to `gradients`, those of `operand`. Gives each
  /// row's product with the operand, which is the gradient of its factor's logarithm.
  void add_through_state(Rows values, const float* factors, Rows operand, Rows gradients,
                         float* of_logarithms) const {
    multiply_into(through_state_, chunk_.count, values.as_left(), transposed_state_,
                  call_.value_dim, [=](int64_t row, Floats /*old*/, Floats sums) {
                    return factors != nullptr ? factors[row] * sums : sums;
                  });
    for (int64_t row = 0; row < chunk_.count; ++row) {
      of_logarithms[row] += dot(through_state_[row], operand[row], operand.width);
      for (int64_t index = 0; index < operand.width; index += lanes) {
        store(gradients[row] + index,
              load(gradients[row] + index) + load(through_state_[row] + index));
      }
    }
  }

  /// Follows all that passes through S and the next state, and turns dS' into dS.
  void differentiate_state(Rows state, Rows state_gradient) {
    const int64_t count = chunk_.count;
    const float kept = chunk_.from_start[chunk_tokens - 1];
    float of_ends[chunk_tokens] = {};
    transpose(state_gradient.data, chunk_.key_dim, chunk_.value_dim, transposed_state_.data);
    add_through_state(chunk_.updates, chunk_.to_end(), chunk_.keys, key_gradients_, of_ends);
    float of_last = kept * dot(state.data, state_gradient.data, chunk_.key_dim * state.width);
    for (int64_t row = 0; row + 1 < count; ++row) {
      sum_gradients_[row] -= of_ends[row];
      of_last += of_ends[row];
    }
    sum_gradients_[count - 1] += of_last;

    float negated[chunk_tokens];
    for (int64_t row = 0; row < chunk_tokens; ++row) {
      negated[row] = -chunk_.from_start[row];
    }
    scale_rows(output_gradients_, chunk_.from_start, output_gradients_);
    scale_rows(solved_, negated, solved_);
    transpose(state.data, chunk_.key_dim, chunk_.value_dim, transposed_state_.data);
    add_through_state(output_gradients_, nullptr, chunk_.queries, query_gradients_, sum_gradients_);
    add_through_state(solved_, nullptr, chunk_.keys, key_gradients_, sum_gradients_);
    multiply_into(state_gradient, call_.key_dim, chunk_.queries.transposed_as_left(),
                  output_gradients_, count,
                  [=](int64_t /*row*/, Floats old, Floats sums) { return (old * kept) + sums; });
    multiply_into(state_gradient, call_.key_dim, chunk_.transposed_keys.as_left(), solved_, count,
                  adding);
  }

  /// For y = scale x of this length, dx = scale (dy - y (y dy) / length²).
  void write_unscaled(Rows gradients, Rows scaled, const float* scales, float length,
                      int64_t column) const {
    for (int64_t row = 0; row < chunk_.count; ++row) {
      const float along = dot(gradients[row], scaled[row], scaled.width) / (length * length);
      for (int64_t index = 0; index < scaled.width; index += lanes) {
        store(gradients[row] + index,
              (load(gradients[row] + index) - (load(scaled[row] + index) * along)) * scales[row]);
      }
    }
    chunk_.write(gradients, gradients_.qkv, chunk_.qkv_width(), column, call_.key_dim);
  }

  DeltaChunk chunk_;
  const DeltaCall& call_;
  const DeltaGradients& gradients_;
  int64_t chunks_;
  Rows state_gradients_;
  Rows transposed_state_;
  Rows transposed_updates_;
  Rows output_gradients_;
  /// X, and later dR.
  Rows solved_;
  /// dP and -dA, and later D dP and M.
  Rows score_gradients_;
  Rows system_gradients_;
  Rows query_gradients_;
  Rows key_gradients_;
  Rows through_state_;
  /// For each chunk and value head.
  Rows states_;
  /// Of G and of β.
  float sum_gradients_[chunk_tokens] = {};
  float beta_gradients_[chunk_tokens] = {};
};

}  // namespace

void delta_rule_backward(const DeltaCall& call, const DeltaGradients& gradients) {
  const auto count = static_cast<int64_t>(call.documents.size());
  parallel(count * call.key_heads, [&](int64_t task) {
    in_scratch<DeltaBackward>(call, call.documents[task % count], gradients).run(task / count);
  });
}

}  // namespace trainer::cpu::TRAINER_ISA
