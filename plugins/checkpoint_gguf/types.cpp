#include "types.h"

#include <algorithm>
#include <array>
#include <format>

#include <trainer/api/log.h>

namespace trainer::gguf {
namespace {

constexpr auto file_types = std::to_array<FileType>({
    {"float32", 0, GGML_TYPE_F32},
    {"float16", 1, GGML_TYPE_F16},
    {"bfloat16", 32, GGML_TYPE_BF16},
    {"q8_0", 7, GGML_TYPE_Q8_0},
    {"q6_k", 18, GGML_TYPE_Q6_K},
    {"q5_k_m", 17, GGML_TYPE_Q5_K},
    {"q5_k_s", 16, GGML_TYPE_Q5_K},
    {"q4_k_m", 15, GGML_TYPE_Q4_K},
    {"q4_k_s", 14, GGML_TYPE_Q4_K},
    {"q4_0", 2, GGML_TYPE_Q4_0},
});

bool stays_in_fp32(const Tensor& tensor) {
  using enum sdk::DecoderPart;
  return tensor.shape.size() < 2 || tensor.name.ends_with(".bias") || tensor.part == router ||
         tensor.part == position_embedding || tensor.part == delta_query_convolution;
}

ggml_type type_in_mix(const FileType& file, const Tensor& tensor, const Model& model) {
  using enum sdk::DecoderPart;
  const sdk::DecoderSpec& spec = model.spec;
  const bool is_head =
      tensor.part == head ||
      (tensor.part == token_embedding && spec.tie_embeddings && !model.architecture->needs_head);
  if (is_head) {
    return file.usual == GGML_TYPE_Q8_0 ? GGML_TYPE_Q8_0 : GGML_TYPE_Q6_K;
  }
  const int64_t eighth = spec.layers / 8;
  // The first and the last eighth of the layers, and each third one between them.
  const bool gets_six_bits =
      file.name.ends_with("_m") && (tensor.layer < eighth || tensor.layer >= 7 * spec.layers / 8 ||
                                    (tensor.layer - eighth) % 3 == 2);
  const bool has_values = tensor.part == value || tensor.name.ends_with(".attn_qkv.weight");
  // Beside Mixtral's eight experts, attention takes little room.
  if (spec.mixture.experts == 8 && (has_values || tensor.part == key)) {
    return GGML_TYPE_Q8_0;
  }
  if (spec.mixture.experts == 8 && tensor.part == attention_output &&
      file.usual == GGML_TYPE_Q4_K) {
    return GGML_TYPE_Q5_K;
  }
  if (has_values || tensor.part == mlp_down || tensor.part == expert_down) {
    constexpr int64_t layers_of_70b = 80;
    const bool gets_five_bits =
        (file.name == "q4_k_s" && tensor.layer < (has_values ? 4 : eighth)) ||
        (file.usual == GGML_TYPE_Q4_K && has_values && spec.layers == layers_of_70b);
    return gets_six_bits ? GGML_TYPE_Q6_K : gets_five_bits ? GGML_TYPE_Q5_K : file.usual;
  }
  return file.usual;
}

/// A row must consist of whole blocks, which have 256 elements in the K types and 32 in the others.
ggml_type fitting(ggml_type type, int64_t row_length) {
  if (row_length % ggml_blck_size(type) == 0) {
    return type;
  }
  switch (type) {
    case GGML_TYPE_Q4_K:
      return fitting(GGML_TYPE_Q5_0, row_length);
    case GGML_TYPE_Q5_K:
      return fitting(GGML_TYPE_Q5_1, row_length);
    case GGML_TYPE_Q6_K:
      return fitting(GGML_TYPE_Q8_0, row_length);
    default:
      return GGML_TYPE_F16;
  }
}

}  // namespace

std::vector<std::string> FileType::quantized_names() {
  std::vector<std::string> names;
  for (const FileType& type : file_types) {
    if (ggml_is_quantized(type.usual)) {
      names.emplace_back(type.name);
    }
  }
  return names;
}

const FileType& FileType::chosen_for(const Conversion& conversion, bool is_adapter) {
  if (is_adapter && !conversion.quantized_type.empty()) {
    throw Refusal("an adapter alone is not quantized; leave out --dtype, or use --merge-lora");
  }
  const bool is_in_bf16 = std::ranges::any_of(conversion.source->arrays(), [](const auto& array) {
    return array.path == StatePath{"model", "embed_tokens.weight"} &&
           array.dtype == DType::bfloat16;
  });
  const DType usual = is_adapter ? DType::float32 : is_in_bf16 ? DType::bfloat16 : DType::float16;
  const std::string_view name = conversion.quantized_type.empty()
                                    ? name_of(conversion.dtype.value_or(usual))
                                    : conversion.quantized_type;
  const auto* const found = std::ranges::find(file_types, name, &FileType::name);
  if (found == file_types.end()) {
    throw Refusal(std::format("llama.cpp runs no model in {}; choose --dtype=fp32", name));
  }
  return *found;
}

void FileType::assign(std::vector<Tensor>& tensors, const Model& model) const {
  int64_t unfit = 0;
  for (Tensor& tensor : tensors) {
    const ggml_type wanted = stays_in_fp32(tensor)      ? GGML_TYPE_F32
                             : ggml_is_quantized(usual) ? type_in_mix(*this, tensor, model)
                                                        : usual;
    tensor.type = fitting(wanted, tensor.shape.back());
    unfit += tensor.type != wanted ? 1 : 0;
  }
  if (unfit > 0) {
    log::info(std::format(
        "{} matrices get more bits than {} has, since its blocks do not divide their rows", unfit,
        name));
  }
}

}  // namespace trainer::gguf
