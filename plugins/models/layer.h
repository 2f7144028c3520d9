// One layer of the decoder, and the parts that it shares with the head.
//
// A layer hands on its last branch beside the residual stream instead of adding it, so that the
// next norm can do both in one pass.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include <trainer/sdk/layers/layers.h>

#include "decoder_config.h"
#include "rotary.h"

namespace trainer::models {

using Part = sdk::DecoderPart;

sdk::NormLayer declare_norm(ModelGraph& graph, Block& block, const DecoderConfig& config,
                            const sdk::DecoderModule& module);

/// One fused projection of the residual stream, made of those `parts` that `modules` has.
sdk::LinearLayer::Spec input_spec(const DecoderConfig& config, Role role,
                                  const sdk::DecoderModules& modules,
                                  std::initializer_list<Part> parts);

/// Adds the branch that the block before left, if there is one, and normalises.
sdk::AddNorm::Result enter_block(const sdk::NormLayer& norm, const Tensors& inputs,
                                 const std::string& block_name, const DecoderConfig& config,
                                 const Pass& pass);

class Layer {
 public:
  /// `rotary` is null where positions are learned.
  Layer(ModelGraph& graph, Block& block, const DecoderConfig& config,
        const sdk::DecoderModules& modules, RotaryTable* rotary);

  Tensors operator()(const Tensors& inputs, const Pass& pass) const;

 private:
  at::Tensor attend(const at::Tensor& qkv, const Pass& pass) const;
  at::Tensor activate(const at::Tensor& hidden, const Pass& pass) const;
  // These two start from tensors that the backward pass keeps anyway.
  sdk::Remake renormalise(const sdk::NormLayer& norm, const at::Tensor& residual,
                          const Pass& pass) const;
  sdk::Remake reactivate(const at::Tensor& hidden, const Pass& pass) const;

  const DecoderConfig* config_;
  RotaryTable* rotary_;
  std::string name_;
  std::string attention_name_;
  std::string mlp_name_;
  sdk::ActivationKind activation_;
  sdk::NormLayer attention_norm_;
  sdk::LinearLayer qkv_;
  std::optional<sdk::NormLayer> query_norm_;
  std::optional<sdk::NormLayer> key_norm_;
  sdk::LinearLayer attention_output_;
  sdk::NormLayer mlp_norm_;
  sdk::LinearLayer mlp_input_;
  sdk::LinearLayer mlp_output_;
};

}  // namespace trainer::models
