#include "adapter.h"

#include <algorithm>
#include <format>
#include <map>

#include <trainer/sdk/checkpoint/adapters.h>

#include "writer.h"

namespace trainer::gguf {
namespace {

using AdaptersByWeight = std::map<std::string, sdk::Adapter>;

[[noreturn]] void refuse_alone(const std::string& what) {
  throw Refusal(std::format(
      "an adapter for llama.cpp has no place for {}; use --merge-lora in place of --layout", what));
}

void check_all_is_in_adapters(const Model& model, const OptionValues& options) {
  if (!sdk::trainable_tokens_in(options).empty()) {
    refuse_alone("the trained rows of new tokens");
  }
  if (model.spec.latent.key_value_rank > 0) {
    refuse_alone("latent attention");
  }
  for (const sdk::DecoderModule& module : model.spec.modules()) {
    if (sdk::is_trained_in_full(module.name, options)) {
      refuse_alone(module.name + ", which was trained in full");
    }
  }
}

const sdk::Adapter* adapter_of(const Piece& piece, const AdaptersByWeight& adapters) {
  const auto found =
      piece.array != nullptr ? adapters.find(piece.array->path.back()) : adapters.end();
  return found != adapters.end() ? &found->second : nullptr;
}

/// Where several of our matrices are one tensor, their A's are stacked, and each B takes its own
/// rows and columns of a matrix that is otherwise zero.
void add_factors(const Tensor& base, int64_t rank, const AdaptersByWeight& adapters,
                 CheckpointReader& source, std::vector<Tensor>& factors) {
  Tensor a{.name = base.name + ".lora_a", .shape = base.shape};
  Tensor b{.name = base.name + ".lora_b", .shape = base.shape};
  a.shape[a.shape.size() - 2] = b.shape.back() = rank;
  int64_t first = 0;
  for (const Piece& piece : base.pieces) {
    const int64_t rows = element_count(piece.array->shape) / piece.array->shape.back();
    std::vector<float>& wide = b.pieces.emplace_back().values;
    wide.resize(rows * rank);
    if (const sdk::Adapter* adapter = adapter_of(piece, adapters)) {
      Piece down{.array = &adapter->a};
      Piece up{.array = &adapter->b, .scale = piece.scale * adapter->scale()};
      if (piece.reordering) {
        (piece.reordering->is_of_columns ? down : up).reordering = piece.reordering;
      }
      a.pieces.push_back({.values = values_of(down, source)});
      const std::vector<float> narrow = values_of(up, source);
      for (int64_t row = 0; row < rows; ++row) {
        std::copy_n(&narrow[row * adapter->rank()], adapter->rank(), &wide[(row * rank) + first]);
      }
      first += adapter->rank();
    }
  }
  factors.push_back(std::move(a));
  factors.push_back(std::move(b));
}

}  // namespace

std::vector<Tensor> as_adapter(std::span<const Tensor> base, const Model& model,
                               CheckpointReader& source, Header& header) {
  const OptionValues& options = source.facts().options;
  AdaptersByWeight adapters;
  for (const sdk::Adapter& adapter : sdk::adapters_in(source, options)) {
    if (adapter.layer.starts_with("embed_") || adapter.layer == "lm_head" ||
        adapter.layer.ends_with("shared_expert_gate")) {
      refuse_alone("the adapter of " + adapter.layer);
    }
    adapters[adapter.layer + ".weight"] = adapter;
  }
  if (adapters.empty()) {
    throw Refusal("the checkpoint has no LoRA adapter; leave out --layout");
  }
  check_all_is_in_adapters(model, options);

  std::vector<Tensor> factors;
  for (const Tensor& tensor : base) {
    int64_t rank = 0;
    for (const Piece& piece : tensor.pieces) {
      const sdk::Adapter* adapter = adapter_of(piece, adapters);
      rank += adapter != nullptr ? adapter->rank() : 0;
    }
    if (rank > 0) {
      add_factors(tensor, rank, adapters, source, factors);
    }
  }
  header.set("adapter.type", "lora");
  header.set("adapter.lora.alpha", 0.0);  // This stands for a scale of 1, since each B has its own.
  return factors;
}

}  // namespace trainer::gguf
