#include <trainer/sdk/checkpoint/adapters.h>

#include <algorithm>
#include <format>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/checkpoint/elements.h>
#include <trainer/sdk/checkpoint/layout_options.h>
#include <trainer/sdk/checkpoint/slabs.h>
#include <trainer/sdk/io/spelling.h>

namespace trainer::sdk {
namespace {

using ArraysByName = std::map<std::string, StoredArray>;

ArraysByName model_of(const CheckpointReader& ours) {
  ArraysByName arrays;
  for (const StoredArray& array : ours.arrays()) {
    if (array.path.size() == 2 && array.path[0] == "model") {
      arrays[array.path[1]] = array;
    }
  }
  return arrays;
}

Value transform_option(const OptionValues& options, size_t index, std::string_view key) {
  return value_at(options, std::format("transform.{}.{}", index, key));
}

/// An option that only the first `lora` transform has.
Value::List list_of_lora(const OptionValues& options, std::string_view key) {
  const std::vector<std::string> names = transforms_in(options);
  const auto first = static_cast<size_t>(std::ranges::find(names, "lora") - names.begin());
  const Value value = transform_option(options, first, key);
  return value.empty() ? Value::List() : value.list();
}

/// The index of the first `lora` transform whose targets include the layer, or that takes experts.
std::optional<size_t> entry_for(const std::string& layer, bool is_experts,
                                const OptionValues& options) {
  const std::vector<std::string> names = transforms_in(options);
  for (size_t index = 0; index < names.size() && !is_trained_in_full(layer, options); ++index) {
    const Value targets = transform_option(options, index, "targets");
    const auto matches = [&](const Value& glob) { return matches_parts(glob.string(), layer); };
    if (names[index] == "lora" &&
        (is_experts ? transform_option(options, index, "experts") == Value(true)
                    : targets.empty() || std::ranges::any_of(targets.list(), matches))) {
      return index;
    }
  }
  return std::nullopt;
}

/// The layers that have, or may have, a weight or an adapter.
std::vector<std::string> layers_in(const ArraysByName& arrays, const OptionValues& options) {
  std::vector<std::string> layers;
  if (value_at(options, "model.tie_embeddings") == Value(true)) {
    layers.emplace_back("lm_head");
  }
  for (const auto& [name, array] : arrays) {
    const std::string layer = name.substr(0, name.rfind('.'));
    const bool is_matrix = array.shape.size() == 2 && name.ends_with(".weight");
    if ((is_matrix || is_adapter(name)) && std::ranges::count(layers, layer) == 0) {
      layers.push_back(layer);
    }
  }
  return layers;
}

class Merged final : public CheckpointReader {
 public:
  Merged(CheckpointReader& source, const std::vector<Adapter>& adapters, bool unties,
         std::vector<int64_t> tokens)
      : source_(&source), tokens_(std::move(tokens)) {
    const ArraysByName stored = model_of(source);
    ArraysByName model = stored;
    std::erase_if(model, [](const auto& array) { return is_adapter(array.first); });
    if (unties) {
      model["lm_head.weight"] = model.at("embed_tokens.weight");
    }
    for (const auto& [name, base] : model) {
      const auto adapter = std::ranges::find_if(
          adapters, [&](const Adapter& one) { return one.layer + ".weight" == name; });
      Recipe& recipe = recipes_[name] = {base};
      if (adapter != adapters.end()) {
        recipe.adapter = *adapter;
        recipe.is_table = is_table(*adapter, base);
      }
      recipe.offsets = offsets_of(base, stored);
      arrays_.push_back(
          {{"model", name}, recipe.is_plain() ? base.dtype : DType::float32, base.shape});
    }
    for (const Adapter& adapter : adapters) {
      if (!recipes_.contains(adapter.layer + ".weight")) {
        throw Damage(
            std::format("the checkpoint has an adapter of {}, but not its weight", adapter.layer));
      }
    }
  }

  const std::vector<StoredArray>& arrays() const override { return arrays_; }
  const StateScalars& scalars() const override { return source_->scalars(); }
  const CheckpointFacts& facts() const override { return source_->facts(); }

  void read_all(std::span<const ArrayRead> reads) override {
    for (const auto& [path, slice, destination] : reads) {
      const Recipe& recipe = recipes_.at(path.at(1));
      if (recipe.is_plain()) {
        source_->read(recipe.base.path, slice, destination);
        continue;
      }
      std::vector<double> values = read_reals(*source_, recipe.base, slice);
      if (recipe.adapter) {
        add_products(*recipe.adapter, recipe.is_table, slice, values);
      }
      if (recipe.offsets) {
        add_offsets(*recipe.offsets, slice, values);
      }
      encode(values, DType::float32, destination);
    }
  }

 private:
  struct Recipe {
    StoredArray base;
    std::optional<Adapter> adapter;
    /// An embedding's weight is [inputs, outputs].
    bool is_table = false;
    std::optional<StoredArray> offsets;

    bool is_plain() const { return !adapter && !offsets; }
  };

  std::optional<StoredArray> offsets_of(const StoredArray& weight,
                                        const ArraysByName& model) const {
    const std::string layer = weight.path[1].substr(0, weight.path[1].rfind('.'));
    const auto found = model.find(layer + lora_tokens_suffix);
    if (found == model.end() || !weight.path[1].ends_with(".weight")) {
      return std::nullopt;
    }
    const auto is_row = [&](int64_t id) { return id >= 0 && id < weight.shape[0]; };
    if (weight.shape.size() != 2 || !is_real(weight.dtype) ||
        !std::ranges::all_of(tokens_, is_row) ||
        found->second.shape != Shape{weight.shape[1], std::ssize(tokens_)}) {
      throw Damage(std::format("the trained tokens of {} do not fit its weight", layer));
    }
    return found->second;
  }

  void add_offsets(const StoredArray& offsets, const Slice& box,
                   std::vector<double>& values) const {
    const int64_t width = box.extent[1];
    for (int64_t token = 0; token < std::ssize(tokens_); ++token) {
      if (const int64_t row = tokens_[token] - box.start[0]; row >= 0 && row < box.extent[0]) {
        const auto first = values.begin() + (row * width);
        const std::vector<double> offset =
            read_reals(*source_, offsets, {{box.start[1], token}, {width, 1}});
        std::transform(offset.begin(), offset.end(), first, first, std::plus());
      }
    }
  }

  static bool is_table(const Adapter& adapter, const StoredArray& base) {
    Shape product = adapter.b.shape;
    product.back() = adapter.a.shape.back();
    const bool fits_linear =
        base.shape == product && (product.size() == 2 || adapter.a.shape[0] == product[0]);
    const bool fits_table = base.shape == Shape{adapter.a.shape[1], adapter.b.shape[0]};
    if ((!fits_linear && !fits_table) || !is_real(base.dtype)) {
      throw Damage(std::format("the adapter of {} does not fit its weight", adapter.layer));
    }
    return fits_table && (!fits_linear || adapter.layer.find("embed") != std::string::npos);
  }

  void add_products(const Adapter& adapter, bool is_table, const Slice& box,
                    std::span<double> values) const {
    if (box.start.size() == 2) {
      add_product(adapter, is_table, box, std::nullopt, values);
      return;
    }
    const Slice matrix{{box.start[1], box.start[2]}, {box.extent[1], box.extent[2]}};
    for (int64_t index = 0; index < box.extent[0]; ++index) {
      add_product(adapter, false, matrix, box.start[0] + index,
                  values.subspan(index * element_count(matrix.extent)));
    }
  }

  void add_product(const Adapter& adapter, bool is_table, const Slice& box,
                   std::optional<int64_t> expert, std::span<double> values) const {
    const auto read_factor = [&](const StoredArray& factor, Slice part) {
      if (expert) {
        part.start.insert(part.start.begin(), *expert);
        part.extent.insert(part.extent.begin(), 1);
      }
      return read_reals(*source_, factor, part);
    };
    const int64_t rank = adapter.rank();
    const size_t in = is_table ? 0 : 1;
    const int64_t inputs = box.extent[in];
    const int64_t outputs = box.extent[1 - in];
    const std::vector<double> a = read_factor(adapter.a, {{0, box.start[in]}, {rank, inputs}});
    const std::vector<double> b = read_factor(adapter.b, {{box.start[1 - in], 0}, {outputs, rank}});
    const int64_t input_step = is_table ? outputs : 1;
    for (int64_t output = 0; output < outputs; ++output) {
      double* const sums = &values[is_table ? output : output * inputs];
      for (int64_t inner = 0; inner < rank; ++inner) {
        const double factor = adapter.scale() * b[(output * rank) + inner];
        for (int64_t input = 0; input < inputs; ++input) {
          sums[input * input_step] += factor * a[(inner * inputs) + input];
        }
      }
    }
  }

  CheckpointReader* source_;
  std::vector<int64_t> tokens_;
  std::vector<StoredArray> arrays_;
  std::map<std::string, Recipe> recipes_;
};

}  // namespace

std::vector<std::string> transforms_in(const OptionValues& options) {
  std::vector<std::string> names;
  for (Value name; !(name = transform_option(options, names.size(), "name")).empty();) {
    names.push_back(lower_case(name.string()));
  }
  return names;
}

bool is_trained_in_full(const std::string& layer, const OptionValues& options) {
  const bool is_tied = value_at(options, "model.tie_embeddings") == Value(true) &&
                       (layer == "embed_tokens" || layer == "lm_head");
  return std::ranges::any_of(list_of_lora(options, "modules_to_save"), [&](const Value& glob) {
    const auto matches = [&](const std::string& name) {
      return matches_parts(glob.string(), name);
    };
    return is_tied ? matches("embed_tokens") || matches("lm_head") : matches(layer);
  });
}

std::vector<int64_t> trainable_tokens_in(const OptionValues& options) {
  std::vector<int64_t> ids;
  for (const Value& id : list_of_lora(options, "trainable_token_indices")) {
    ids.push_back(id.integer());
  }
  return ids;
}

std::vector<Adapter> adapters_in(const CheckpointReader& ours, const OptionValues& options) {
  const ArraysByName arrays = model_of(ours);
  std::vector<Adapter> adapters;
  for (const std::string& layer : layers_in(arrays, options)) {
    const auto a = arrays.find(layer + lora_a_suffix);
    const auto b = arrays.find(layer + lora_b_suffix);
    const auto weight = arrays.find(layer + ".weight");
    const bool is_experts = weight != arrays.end() && weight->second.shape.size() == 3;
    const std::optional<size_t> entry = entry_for(layer, is_experts, options);
    if (!entry && a == arrays.end() && b == arrays.end()) {
      continue;
    }
    const auto is_matrix = [&](ArraysByName::const_iterator factor) {
      return factor != arrays.end() && factor->second.shape.size() == (is_experts ? 3 : 2) &&
             is_real(factor->second.dtype) && element_count(factor->second.shape) > 0;
    };
    if (!entry || !is_matrix(a) || !is_matrix(b) ||
        a->second.shape.end()[-2] != b->second.shape.back()) {
      throw Damage(std::format(
          "the checkpoint's adapter of {} is missing, or not as its options say", layer));
    }
    adapters.push_back({layer, a->second, b->second,
                        transform_option(options, *entry, "alpha").real(),
                        transform_option(options, *entry, "dropout").real()});
  }
  return adapters;
}

std::unique_ptr<CheckpointReader> with_adapters_merged(CheckpointReader& ours,
                                                       const std::vector<Adapter>& adapters,
                                                       OptionValues& options) {
  const ArraysByName model = model_of(ours);
  const bool unties = model.contains("embed_tokens.weight") && !model.contains("lm_head.weight") &&
                      std::ranges::any_of(adapters, [](const Adapter& adapter) {
                        return adapter.layer == "embed_tokens" || adapter.layer == "lm_head";
                      });
  if (unties) {
    options["model.tie_embeddings"] = false;
  }
  return std::make_unique<Merged>(ours, adapters, unties, trainable_tokens_in(options));
}

}  // namespace trainer::sdk
