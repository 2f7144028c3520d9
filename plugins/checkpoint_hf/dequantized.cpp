#include "dequantized.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include <trainer/sdk/checkpoint/slabs.h>

#include "bitsandbytes.h"

namespace trainer::hf {
namespace {

constexpr const char* quantization_key = "quantization_config";
constexpr int64_t mxfp4_block = 32;

Shape fp8_block_in(const ConfigFields& quantization) {
  const Json& sizes = quantization["weight_block_size"];
  const auto is_size = [](const Json& size) {
    return size.is_number_integer() && size > 0 && size <= extent_limit;
  };
  if (!sizes.is_array() || sizes.size() != 2 || !std::ranges::all_of(sizes, is_size)) {
    quantization.refuse("weight_block_size",
                        "expected the two sizes of a block, such as [128, 128]");
  }
  return sizes.get<Shape>();
}

/// A weight in fp8 or MXFP4.
struct Quantized {
  CheckpointReader* source;
  StoredArray values;
  StoredArray scales;
  /// Empty for MXFP4.
  Shape fp8_block;

  Shape checked_shape() const {
    Shape shape = values.shape;
    Shape blocks;
    if (!fp8_block.empty() && shape.size() == 2 && sdk::is_real(values.dtype) &&
        sdk::is_real(scales.dtype)) {
      blocks = sdk::grid_of(shape, fp8_block).extent;
    } else if (fp8_block.empty() && shape.size() == 4 && shape[3] == mxfp4_block / 2 &&
               values.dtype == DType::uint8 && scales.dtype == DType::uint8) {
      shape.pop_back();
      blocks = shape;
      shape.back() *= mxfp4_block;
    }
    if (blocks.empty() || scales.shape != blocks) {
      throw Refusal(std::format(
          "{} and {} are not quantized as {} says; use the {} that belongs to these weights",
          values.path.front(), scales.path.front(), quantization_key, config_file));
    }
    return shape;
  }
};

std::vector<double> read_fp8(const Quantized& stored, const Slice& box) {
  std::vector<double> values = sdk::read_reals(*stored.source, stored.values, box);
  const std::vector<double> scales =
      sdk::read_reals(*stored.source, stored.scales, Slice::whole(stored.scales.shape));
  double* value = values.data();
  for (int64_t row = box.start[0]; row < box.start[0] + box.extent[0]; ++row) {
    const double* const its_scales = &scales[row / stored.fp8_block[0] * stored.scales.shape[1]];
    for (int64_t column = box.start[1]; column < box.start[1] + box.extent[1]; ++column, ++value) {
      *value = static_cast<float>(*value * its_scales[column / stored.fp8_block[1]]);
    }
  }
  return values;
}

// A byte holds two numbers, the first in its low half. A block's scale is a biased exponent.
std::vector<double> read_mxfp4(const Quantized& stored, const Slice& box) {
  constexpr std::array<double, 16> numbers{0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                           -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  Slice rows{{box.start[0], box.start[1], 0},
             {box.extent[0], box.extent[1], stored.scales.shape[2]}};
  std::vector<double> scales = sdk::read_reals(*stored.source, stored.scales, rows);
  for (double& scale : scales) {
    scale = std::ldexp(1.0, static_cast<int>(scale) - 127);
  }
  rows.start.push_back(0);
  rows.extent.push_back(mxfp4_block / 2);
  std::vector<std::byte> bytes(element_count(rows.extent));
  stored.source->read(stored.values.path, rows, bytes);

  std::vector<double> values;
  values.reserve(element_count(box.extent));
  for (int64_t row = 0; row < box.extent[0] * box.extent[1]; ++row) {
    const int64_t first = (row * rows.extent[2] * mxfp4_block) + box.start[2];
    for (int64_t index = first; index < first + box.extent[2]; ++index) {
      const auto pair = std::to_integer<unsigned>(bytes[index / 2]);
      values.push_back(numbers.at(index % 2 == 0 ? pair & 15U : pair >> 4U) *
                       scales[index / mxfp4_block]);
    }
  }
  return values;
}

void add_blockwise_weights(DecodedView& view, CheckpointReader& source, const Shape& fp8_block) {
  const bool is_fp8 = !fp8_block.empty();
  for (const StoredArray& array : source.arrays()) {
    const std::string& name = array.path.front();
    const std::string stem = name.substr(0, name.rfind("_blocks"));
    const std::string scales = is_fp8 ? name + "_scale_inv" : stem + "_scales";
    if ((is_fp8 || stem != name) && view.has(name) && view.has(scales)) {
      const Quantized stored{&source, view.take(name).value(), view.take(scales).value(),
                             fp8_block};
      view.add({{is_fp8 ? name : stem}, DType::bfloat16, stored.checked_shape()},
               [=](const Slice& box, std::span<std::byte> destination) {
                 sdk::encode(is_fp8 ? read_fp8(stored, box) : read_mxfp4(stored, box),
                             DType::bfloat16, destination);
               });
    }
  }
  for (const StoredArray& array : source.arrays()) {
    if (is_fp8 && view.has(array.path.front()) && size_of(array.dtype) == 1 &&
        sdk::is_real(array.dtype)) {
      throw Refusal(
          std::format("{0} is in fp8, but {0}_scale_inv is missing; download the model again",
                      array.path.front()));
    }
  }
}

}  // namespace

void check_quantization(const ConfigFields& config, const Family* family, bool is_multimodal) {
  if (config[quantization_key].is_null()) {
    return;
  }
  const ConfigFields quantization = config.inner(quantization_key);
  const Json& method = quantization["quant_method"];
  // An export would carry some of their tensors along, still quantized.
  const bool has_other_parts =
      is_multimodal || family == nullptr || family->has_key("linear_num_key_heads");
  if (has_other_parts || (method != "fp8" && method != "bitsandbytes" &&
                          (method != "mxfp4" || !family->interleaves_experts))) {
    config.refuse(quantization_key,
                  "these quantised weights cannot be read; use the original ones");
  }
  if (method == "fp8") {
    fp8_block_in(quantization);
  }
}

bool is_all_in_nf4(const ConfigFields& config) {
  const ConfigFields quantization = config.inner(quantization_key);
  const Json& skipped = quantization["llm_int8_skip_modules"];
  const auto is_hidden_layer = [](const Json& name) {
    return name.is_string() && name.get<std::string>().find("layers.") != std::string::npos;
  };
  return quantization["quant_method"] == "bitsandbytes" && quantization["load_in_4bit"] == true &&
         quantization["bnb_4bit_quant_type"] == "nf4" &&
         std::ranges::none_of(skipped, is_hidden_layer);
}

std::unique_ptr<CheckpointReader> dequantized(CheckpointReader& source,
                                              const ConfigFields& config) {
  const ConfigFields quantization = config.inner(quantization_key);
  auto view = std::make_unique<DecodedView>(source);
  if (const Json& method = quantization["quant_method"]; method == "bitsandbytes") {
    // fp32 holds the values exactly, so that packing them in nf4 gives the same codes again.
    add_bitsandbytes_weights(*view, source,
                             is_all_in_nf4(config) ? DType::float32 : DType::bfloat16);
  } else {
    add_blockwise_weights(*view, source, method == "fp8" ? fp8_block_in(quantization) : Shape());
  }
  view->keep_the_rest();
  return view;
}

}  // namespace trainer::hf
