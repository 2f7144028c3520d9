#pragma once

#include <stdexcept>
#include <string_view>

#include "kernels/kernels.h"
#include "recording.h"

namespace trainer::cuda {

/// The kernels, with a small mistake in the one that `fault` names.
inline Kernels kernels_with(std::string_view fault) {
  Kernels kernels;
  if (fault == "norm") {
    kernels.normalise_backward = [](const NormBackward& right) {
      NormBackward wrong = right;
      wrong.sum_gradient = nullptr;
      normalise_backward(wrong);
    };
  } else if (fault == "late capture") {
    kernels.normalise_backward = [](const NormBackward& call) {
      static int recorded_calls = 0;
      if (number_of_recording() > 0 && ++recorded_calls == 3) {
        throw std::runtime_error("out of memory");
      }
      normalise_backward(call);
    };
  } else if (fault == "activation") {
    kernels.activate = [](const ActivationCall& right) {
      ActivationCall wrong = right;
      --wrong.input.rows;
      activate(wrong);
    };
  } else if (fault == "rotary") {
    kernels.join_heads = [](const JoinHeads& right) {
      JoinHeads wrong = right;
      wrong.direction = 1;
      join_heads(wrong);
    };
  } else if (fault == "heads' norms") {
    kernels.normalise_heads = [](const HeadNormCall& right) {
      HeadNormCall wrong = right;
      wrong.key_weight = wrong.query_weight;
      normalise_heads(wrong);
    };
  } else if (fault == "one-pass") {
    kernels.cross_entropy = [](const CrossEntropyCall& right) {
      CrossEntropyCall wrong = right;
      wrong.tokens -= right.scales != nullptr ? 1 : 0;
      cross_entropy(wrong);
    };
  } else if (fault == "cross-entropy") {
    kernels.cross_entropy = [](const CrossEntropyCall& right) {
      CrossEntropyCall wrong = right;
      wrong.vocabulary = wrong.columns;
      cross_entropy(wrong);
    };
  } else if (fault == "dropout") {
    kernels.drop_out = [](const Mask& mask, const Matrix& input, void* output) {
      drop_out({mask.row_keys, 0, mask.threshold, mask.scale}, input, output);
    };
  } else if (fault == "biases") {
    kernels.start_column_sums = [](const Matrix&, float*) {};
  } else if (fault == "embedding") {
    kernels.look_up = [](const Lookup&) { throw std::runtime_error("no kernel image"); };
  } else if (fault == "fp8") {
    kernels.cast_to_fp8 = [](const Fp8Cast& right) {
      Fp8Cast wrong = right;
      wrong.is_e5m2 = false;
      cast_to_fp8(wrong);
    };
  } else if (fault == "AdamW") {
    kernels.update_adamw = [](const AdamWCall& right) {
      AdamWCall wrong = right;
      wrong.skip = nullptr;
      update_adamw(wrong);
    };
  }
  return kernels;
}

}  // namespace trainer::cuda
