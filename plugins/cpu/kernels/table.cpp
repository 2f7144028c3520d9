#include "table.h"

namespace trainer::cpu::TRAINER_ISA {

constexpr Kernels kernels{.name = TRAINER_ISA_NAME,
                          .multiply = multiply,
                          .multiply_all = multiply_all,
                          .multiply_vector = multiply_vector,
                          .convert = convert,
                          .sum_columns = sum_columns,
                          .dropout = dropout,
                          .look_up = look_up,
                          .look_up_backward = look_up_backward,
                          .norm = norm,
                          .norm_backward = norm_backward,
                          .activate = activate,
                          .activate_backward = activate_backward,
                          .attend = attend,
                          .attend_backward = attend_backward,
                          .attend_cached = attend_cached,
                          .sink_gradients = sink_gradients,
                          .norm_heads = norm_heads,
                          .norm_heads_backward = norm_heads_backward,
                          .convolve = convolve,
                          .convolve_backward = convolve_backward,
                          .delta_rule = delta_rule,
                          .delta_rule_backward = delta_rule_backward,
                          .spread = spread,
                          .combine = combine,
                          .gate_gradients = gate_gradients,
                          .cross_entropy = cross_entropy,
                          .squared_norms = squared_norms,
                          .adamw = adamw,
                          .apply_masks = apply_masks,
                          .microscale = microscale};

}  // namespace trainer::cpu::TRAINER_ISA
