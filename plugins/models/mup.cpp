#include "mup.h"

#include <string>
#include <utility>

namespace trainer::models {

void Mup::declare_options(Options& options) {
  const auto declare = [&](const char* name, OptionType type, const char* help) -> Option& {
    return options.declare(name, type, help).on_resume(OnResume::fixed);
  };
  declare("mup.base_width", OptionType::integer, "Turns muP on: the width that was tuned")
      .at_least(1);
  declare("mup.base_mlp_width", OptionType::integer, "The MLP width that was tuned").at_least(1);
  for (const auto& [name, help] :
       {std::pair("mup.embeddings_scale", "Multiplies the embeddings"),
        {"mup.output_logits_alpha", "Multiplies the logits"},
        {"mup.attention_logits_alpha", "Multiplies the attention scores"}}) {
    declare(name, OptionType::real, help).above(0).by_default_from("1");
  }
  declare("mup.scale_output_logits_by_d", OptionType::boolean,
          "Divide the logits by width / base_width, and not by its root")
      .by_default_from("true under muP");
  declare("mup.scale_qk_dot_by_d", OptionType::boolean,
          "Divide the attention scores by head_dim, and not by its root")
      .by_default_from("true under muP");
}

Mup Mup::resolve(Options& options, int64_t width, int64_t mlp_width) {
  Mup mup;
  if (options.has("mup.base_width") != options.has("mup.base_mlp_width")) {
    options.refuse(options.has("mup.base_width") ? "mup.base_width" : "mup.base_mlp_width",
                   "muP needs both model.mup.base_width and model.mup.base_mlp_width");
  }
  if (options.has("mup.base_width")) {
    mup.width_ratio = static_cast<double>(width) / options.real("mup.base_width");
    mup.mlp_ratio = static_cast<double>(mlp_width) / options.real("mup.base_mlp_width");
    options.resolve("mup.scale_output_logits_by_d", true);
    options.resolve("mup.scale_qk_dot_by_d", true);
  } else {
    for (const char* name : {"mup.output_logits_alpha", "mup.scale_output_logits_by_d"}) {
      if (options.has(name)) {
        options.refuse(name, "it has no effect without model.mup.base_width");
      }
    }
  }
  return mup;
}

}  // namespace trainer::models
