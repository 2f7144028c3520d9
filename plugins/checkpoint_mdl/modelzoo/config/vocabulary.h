// Names that the translation uses in both directions.
#pragma once

#include <array>
#include <string_view>

namespace trainer::mdl::modelzoo {

struct Activation {
  bool is_gated;
  std::string_view ours;
  std::string_view theirs;
};

inline constexpr std::array<Activation, 7> activations{{{false, "gelu", "gelu"},
                                                        {false, "gelu_tanh", "gelu_new"},
                                                        {false, "relu", "relu"},
                                                        {false, "silu", "silu"},
                                                        {true, "silu", "swiglu"},
                                                        {true, "relu", "reglu"},
                                                        {true, "gelu", "geglu"}}};

struct MupOption {
  const char* ours;
  const char* theirs;
  /// Whether it has an effect only together with the base sizes.
  bool needs_base;
};

inline constexpr std::array<MupOption, 7> mup_options{
    {{"model.mup.base_width", "mup_base_hidden_size", false},
     {"model.mup.base_mlp_width", "mup_base_filter_size", false},
     {"model.mup.embeddings_scale", "embeddings_scale", false},
     {"model.mup.attention_logits_alpha", "attention_logits_alpha", false},
     {"model.mup.scale_qk_dot_by_d", "scale_qk_dot_by_d", false},
     {"model.mup.output_logits_alpha", "output_logits_alpha", true},
     {"model.mup.scale_output_logits_by_d", "scale_output_logits_by_d", true}}};

struct RopeArgument {
  const char* ours;
  const char* theirs;
};

/// The arguments of the scaling `llama3`, under `pos_scaling_extra_args`.
inline constexpr std::array<RopeArgument, 3> rope_arguments{
    {{"model.rope_scaling.low_freq_factor", "low_freq_factor"},
     {"model.rope_scaling.high_freq_factor", "high_freq_factor"},
     {"model.rope_scaling.original_max_positions", "original_max_position_embeddings"}}};

struct UpdateRule {
  /// Model Zoo's class has this name too, apart from the case.
  std::string_view name;
  double default_rate;
  /// Its options other than `lr`, which have the same names on both sides.
  std::string_view options;
  /// The scalars by which Model Zoo's state counts the updates of each parameter.
  std::string_view counters;
};

inline constexpr std::array<UpdateRule, 14> update_rules{{
    {"sgd", 1e-3, "weight_decay momentum dampening nesterov maximize", ""},
    {"adam", 1e-3, "weight_decay betas eps amsgrad", "beta1_power beta2_power"},
    {"adamw", 1e-3, "weight_decay betas eps amsgrad correct_bias", "beta1_power beta2_power"},
    {"adamax", 1e-3, "weight_decay betas eps maximize", "beta1_power"},
    {"nadam", 2e-3, "weight_decay betas eps momentum_decay", "step"},
    {"radam", 1e-3, "weight_decay betas eps", "step"},
    {"lamb", 1e-3, "weight_decay betas eps adam", ""},
    {"lion", 1e-4, "weight_decay betas", ""},
    {"adafactor", 1e-2, "weight_decay eps decay_rate scale_parameter", "step"},
    {"adagrad", 1e-2, "weight_decay lr_decay initial_accumulator_value eps maximize", "step"},
    {"adadelta", 1, "weight_decay rho eps maximize", ""},
    {"rmsprop", 1e-2, "weight_decay alpha eps momentum centered", ""},
    {"rprop", 1e-3, "etas step_sizes", ""},
    {"asgd", 1e-2, "weight_decay lambd alpha t0 maximize", "step"},
}};

}  // namespace trainer::mdl::modelzoo
