// Declares the functions that fill `Kernels` for the instruction set that is being compiled.
#pragma once

#include "kernels.h"

namespace trainer::cpu::TRAINER_ISA {

void multiply(const Matmul& matmul);
void multiply_all(std::span<const Matmul> matmuls);
/// For `multiply`. Each returns false, having done nothing, unless the matmul has its shape.
bool multiply_narrow(const Matmul& matmul);
bool multiply_short(const Matmul& matmul);
void multiply_vector(const Matmul& matmul);
void quantize(std::span<const Quantization> jobs, Int8Method method);
void multiply_int8(std::span<const Int8Matmul> matmuls, Int8Method method);
void scale_sums(const ScaledSums& call);
void mirror(const MirrorCall& call);
void convert(const Matrix& from, const Matrix& to);
void sum_columns(const Matrix& matrix, GradientSum sums);
void dropout(const Mask& mask, const Matrix& from, Values to);
void look_up(const Lookup& lookup, const float* table, float* result, bool accumulate);
void look_up_backward(const Lookup& lookup, const float* result_gradient, GradientSum table);
void norm(const NormCall& call, const NormForward& forward);
void norm_backward(const NormCall& call, const NormBackward& backward);
void activate(const ActivationCall& call, Values output);
void activate_backward(const ActivationCall& call, Values output_gradient, Values input_gradient);
void attend(const AttentionCall& call);
void attend_backward(const AttentionCall& call, Values output_gradient, Qkv qkv_gradient);
void add_to_cache(const AttentionCall& call, const KeyValues& cache);
void attend_cached(const AttentionCall& call, const KeyValues& cache);
void sink_gradients(const AttentionCall& call, Values output_gradient, float* gradients);
void norm_heads(const HeadNormCall& call, Values output);
void norm_heads_backward(const HeadNormCall& call, Values gradient);
void convolve(const ConvolutionCall& call, Values output);
void convolve_backward(const ConvolutionCall& call, Values output_gradient, Values input_gradient,
                       float* weight_gradient);
void delta_rule(const DeltaCall& call, Values output, float* states);
void delta_rule_backward(const DeltaCall& call, const DeltaGradients& gradients);
void spread(const RoutesCall& call, Values of_tokens, Values of_rows);
void combine(const RoutesCall& call, Values of_rows, Values of_tokens);
void gate_gradients(const RoutesCall& call, Values of_rows, Values token_gradient, float* result);
void cross_entropy(const CrossEntropyCall& call);
void divergence(const DivergenceCall& call);
void take_targets(const Matrix& matrix, const int64_t* targets, float* taken);
void add_target_terms(const TargetTerms& terms);
void squared_norms(std::span<const Matrix> pieces, float* sums);
void adamw(const AdamWCall& call);
void weighted_sums(std::span<const WeightedSumPiece> pieces);
void apply_masks(std::span<const MaskPiece> pieces);
void microscale(const MicroscaleCall& call);

}  // namespace trainer::cpu::TRAINER_ISA
