#include <string>

#include "sections.h"
#include "values.h"

namespace trainer::orbax::maxtext_config {
namespace {

void translate_moments(Translation& keys, const std::string& name) {
  keys.set("optimizer.betas", Value::List{keys.real("adam_b1", 0.9), keys.real("adam_b2", 0.95)},
           "adam_b1, adam_b2");
  keys.set("optimizer.eps", keys.real("adam_eps", 1e-8), "adam_eps");
  keys.set("optimizer.eps_root", keys.real("adam_eps_root", 0), "adam_eps_root");
  if (name != "adam_pax") {
    keys.set("optimizer.first_moment_dtype",
             take_choice(keys, "mu_dtype", {{"float32", "fp32"}, {"bfloat16", "bf16"}}),
             "mu_dtype");
  }
}

void translate_muon(Translation& keys) {
  keys.set("optimizer.momentum", keys.real("muon_beta", 0.95), "muon_beta");
  keys.set("optimizer.weight_decay", keys.real("muon_weight_decay", 0), "muon_weight_decay");
  keys.carry("muon_consistent_rms", "optimizer.consistent_rms");
  for (const char* const fused : {"fused_qkv", "fused_mlp"}) {
    keys.require(fused, false,
                 "Muon on fused matrices, which MaxText orthogonalizes in other pieces");
  }
}

void translate_weight_decay(Translation& keys, const std::string& option) {
  const double decay = keys.real("adam_weight_decay", 0.1);
  keys.set(option, decay, "adam_weight_decay");
  keys.set("optimizer.weight_decay_on", "all", "MaxText spares no weight");
  if (decay != 0 && keys.option("model.arch") == Value("gpt2")) {
    keys.set("optimizer.group.0.role", "norm", "decoder_block");
    keys.set("optimizer.group.0." + option.substr(option.find('.') + 1), 0.0);
    keys.note("In MaxText's gpt3 block the norms' scales decay towards 1. Here they do not decay.");
  }
}

}  // namespace

void translate_optimizer(Translation& keys) {
  const std::string name =
      take_choice(keys, "opt_type",
                  {{"adamw", "adamw"}, {"adam_pax", "adam_pax"}, {"muon", "muon"}, {"sgd", "sgd"}});
  keys.set("optimizer.name", name, "opt_type");
  keys.set("optimizer.lr", keys.real("learning_rate", 3e-5), "learning_rate");
  keys.set("optimizer.clip_norm", keys.real("gradient_clipping_threshold", 1),
           "gradient_clipping_threshold");
  if (name == "muon") {
    translate_muon(keys);
  }
  if (name != "sgd") {
    translate_moments(keys, name);
    translate_weight_decay(
        keys, name == "muon" ? "optimizer.adam_weight_decay" : "optimizer.weight_decay");
  }
  keys.pass_over(
      "adam_b1 adam_b2 adam_eps adam_eps_root adam_weight_decay mu_dtype muon_beta "
      "muon_weight_decay muon_consistent_rms",
      "They are for another optimizer");
}

void translate_precision(Translation& keys) {
  const std::string dtype =
      take_choice(keys, "dtype", {{"bfloat16", "bf16"}, {"float32", "fp32"}, {"float16", "fp16"}});
  keys.set("precision.dtype", dtype, "dtype");
  if (dtype == "fp16") {
    keys.set("precision.loss_scale", 1.0, "MaxText does not scale the loss");
  }
  keys.require("weight_dtype", "float32",
               "training on 16-bit weights; import with weight_dtype=float32");
  keys.require("grad_dtype", "float32", "16-bit gradients; import with grad_dtype=float32");
}

}  // namespace trainer::orbax::maxtext_config
