// Apart from the ops, since kernels that are compiled without LibTorch take it too.
#pragma once

namespace trainer::sdk {

enum class ActivationKind { gelu, gelu_tanh, relu, silu };

}  // namespace trainer::sdk
