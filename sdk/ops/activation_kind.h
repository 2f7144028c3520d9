// The activation functions. They have their own header, since kernels use them without LibTorch.
#pragma once

namespace trainer::sdk {

enum class ActivationKind { gelu, gelu_tanh, relu, silu };

}  // namespace trainer::sdk
