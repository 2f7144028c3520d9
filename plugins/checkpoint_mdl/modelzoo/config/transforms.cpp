#include <algorithm>
#include <format>

#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/io/spelling.h>

#include "modelzoo/config/parts.h"
#include "modelzoo/config/selection.h"

namespace trainer::mdl::modelzoo {
namespace {

/// Adds a transform, and returns the prefix of its options.
std::string add_transform(ConfigTranslation& books, const char* name, const std::string& source) {
  for (int index = 0;; ++index) {
    if (std::string table = std::format("transform.{}.", index);
        books.option(table + "name").empty()) {
      books.set(table + "name", name, source);
      return table;
    }
  }
}

/// The class names of Model Zoo's modules, from the root down to the layer.
std::string classes_of(const std::string& layer, bool has_groups) {
  const std::string root = "Gpt2Model GPT2LMHeadModel LlamaModel LlamaLMHeadModel ";
  if (layer.starts_with("embed_")) {
    return root + "EmbeddingLayer Embedding" +
           (layer == "embed_tokens" ? "" : " LearnedPositionEmbeddingLayer");
  }
  if (layer == "lm_head") {
    return root + "Linear";
  }
  const char* attention = has_groups ? "MultiQueryAttention" : "MultiheadAttention";
  return root + "TransformerDecoder ModuleList TransformerDecoderLayer Linear " +
         (layer.find("self_attn") != std::string::npos
              ? attention
              : "FeedForwardNetwork SingleFeedForwardLayer");
}

void translate_filter(ConfigTranslation& books, const std::string& entry, const std::string& table,
                      const std::vector<Weight>& weights) {
  const std::string key = entry + ".param_filter";
  const std::vector<std::string> globs = books.texts(key);
  std::vector<std::string> chosen;
  for (const Weight& weight : weights) {
    if (is_chosen_by(weight, globs)) {
      chosen.push_back(weight.ours);
    }
  }
  if (chosen.empty()) {
    books.refuse(key, "it matches no parameter");
  } else if (!globs.empty() || std::ranges::any_of(chosen, sdk::is_adapter)) {
    books.set(table + "filter", as_filter(chosen, our_names(weights)), "param_filter");
  }
}

/// Carries over a number, a list, or a mapping whose keys are the same as ours.
void carry_schedule(ConfigTranslation& books, const std::string& theirs, const std::string& ours) {
  books.carry(theirs, ours);
  for (const std::string& key : books.children(theirs)) {
    books.carry(std::format("{}.{}", theirs, key), std::format("{}.{}", ours, key));
  }
}

void translate_sparsity(ConfigTranslation& books, const std::string& entry,
                        const std::vector<Weight>& weights) {
  if (!books.peek(entry).empty()) {
    const std::string table = add_transform(books, "sparsity", entry);
    books.carry(entry, table + "sparsity");
    books.set(table + "init_method", "random", "the default of init_method");
    translate_filter(books, entry, table, weights);
    return;
  }
  const std::string level = entry + (books.has(entry + ".schedule") ? ".schedule" : ".sparsity");
  if (!books.has(level)) {
    books.pass_over(entry, idle_there);
    return;
  }
  const std::string table = add_transform(books, "sparsity", entry);
  books.carry(entry + (books.has(entry + ".type") ? ".type" : ".algorithm"), table + "algorithm");
  carry_schedule(books, level, table + "sparsity");
  books.carry(entry + ".init_method", table + "init_method", "random");
  for (const char* key :
       {"update", "drop_fraction", "balance_out_groups", "balance_in_groups", "add_summaries"}) {
    carry_schedule(books, std::format("{}.{}", entry, key), table + key);
  }
  translate_filter(books, entry, table, weights);
}

}  // namespace

std::vector<std::string> translate_lora(ConfigTranslation& books, const Sections& sections,
                                        const std::vector<Weight>& weights) {
  constexpr std::string_view suffix = ".weight";
  std::vector<std::string> layers;
  for (const Weight& weight : weights) {
    if (!weight.is_norm && weight.ours.ends_with(suffix) && !weight.ours.starts_with("lm_head")) {
      layers.push_back(weight.ours.substr(0, weight.ours.size() - suffix.size()));
    }
  }
  layers.emplace_back("lm_head");  // A tied one is a layer too.
  const bool has_groups =
      books.peek(sections.model + "attention_module") == Value("multiquery_attention");

  std::vector<std::string> adapted;
  for (const std::string& entry :
       entries_of(books, sections.either("model.lora_params", "Lora", "lora_params"))) {
    const std::string table = add_transform(books, "lora", entry);
    books.set(table + "rank", books.integer(entry + ".r", 0), "r");
    books.set(table + "alpha", books.real(entry + ".alpha", 1), "alpha");
    books.carry(entry + ".dropout", table + "dropout");
    books.require(entry + ".fan_in_fan_out", false, "weights that are stored the other way round");
    books.pass_over(entry + ".merge_weights", "Adapters are merged only on export");
    const std::vector<std::string> wanted = books.texts(entry + ".target_modules");
    std::vector<std::string> chosen;
    std::ranges::copy_if(layers, std::back_inserter(chosen), [&](const std::string& layer) {
      const std::vector<std::string> path = sdk::split(classes_of(layer, has_groups), ' ');
      return std::ranges::all_of(
          wanted, [&](const std::string& name) { return std::ranges::count(path, name) > 0; });
    });
    if (chosen.empty()) {
      books.refuse(entry + ".target_modules",
                   "no linear layer or embedding lies within all of these classes");
    }
    books.set(table + "targets", as_filter(chosen, layers), "target_modules");
    adapted.insert(adapted.end(), chosen.begin(), chosen.end());
  }
  return adapted;
}

std::vector<Weight> translate_transforms(ConfigTranslation& books, const Sections& sections,
                                         const sdk::DecoderSpec& spec) {
  std::vector<Weight> weights = weights_of(spec);
  std::set<std::string> adapters;
  for (const std::string& layer : translate_lora(books, sections, weights)) {
    adapters.insert({layer + sdk::lora_a_suffix, layer + sdk::lora_b_suffix});
  }
  std::erase_if(weights, [&](const Weight& weight) {
    return !weight.is_declared && !adapters.contains(weight.ours);
  });
  for (const std::string& entry : sparsity_entries(books, sections)) {
    translate_sparsity(books, entry, weights);
  }
  for (const std::string& entry : entries_of(
           books, sections.either("model.compression", "WeightCompression", "compressions"))) {
    const std::string table = add_transform(books, "compression", entry);
    books.carry(entry + ".format", table + "format");
    translate_filter(books, entry, table, weights);
    books.note(
        "Compression rounds by our own rules, since those of Cerebras' hardware are not "
        "published.");
  }
  for (const std::string& entry : selective_entries(books, sections)) {
    const std::string table = add_transform(books, "selective_grad", entry);
    books.carry(entry + ".init_method", table + "init_method");
    translate_filter(books, entry, table, weights);
  }
  return weights;
}

}  // namespace trainer::mdl::modelzoo
