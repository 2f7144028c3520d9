#include "modelzoo/config/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <map>

#include <trainer/sdk/io/spelling.h>

namespace trainer::mdl::modelzoo {
namespace {

/// Model Zoo wraps the network as `model`, so a glob may match a name with or without that prefix.
bool has_name_like(const Weight& weight, const std::string& glob) {
  const std::string& name = weight.theirs.front();
  return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0 ||
         ::fnmatch(glob.c_str(), ("model." + name).c_str(), 0) == 0;
}

std::string within_its_layer(const std::string& name) {
  constexpr std::string_view prefix = "layers.";
  return name.starts_with(prefix) ? name.substr(name.find('.', prefix.size()) + 1) : name;
}

struct RateGroup {
  const char* name;
  const char* glob;
  /// The options for the width by which muP divides the learning rate, and for its base.
  const char* size;
  const char* base;
};

constexpr std::array<RateGroup, 5> rate_groups{{
    {"embedding", "*embedding*weight", "", ""},
    {"decoder_kernel", "*decoder*_layer*.weight", "", ""},
    {"decoder_attention", "*decoder*attn*dense*weight", "model.width", "model.mup.base_width"},
    {"decoder_input_ffn", "*decoder*ffn.ffn.[!1]*weight", "model.width", "model.mup.base_width"},
    {"decoder_output_ffn", "*decoder*ffn.ffn.[1]*weight", "model.mlp_width",
     "model.mup.base_mlp_width"},
}};

void add_tags(ConfigTranslation& books, const std::string& entry,
              const std::vector<Weight>& weights, std::vector<Treatment>& treatments) {
  const std::string tag = books.text(entry + ".tag");
  for (const std::string& glob : books.texts(entry + ".params")) {
    bool matches_any = false;
    for (size_t index = 0; index < weights.size(); ++index) {
      if (has_name_like(weights[index], '*' + glob)) {
        treatments[index].tags.insert(tag);
        matches_any = true;
      }
    }
    if (!matches_any) {
      books.refuse(entry + ".params", glob + " matches no parameter that is trained");
    }
  }
}

}  // namespace

bool is_chosen_by(const Weight& weight, const std::vector<std::string>& globs) {
  if (globs.empty()) {
    return weight.ours.starts_with("layers.") && !weight.is_norm && !weight.ours.ends_with(".bias");
  }
  return std::ranges::any_of(globs,
                             [&](const std::string& glob) { return has_name_like(weight, glob); });
}

Value::List as_filter(const std::vector<std::string>& chosen, const std::vector<std::string>& all) {
  std::map<std::string, int64_t> unchosen;
  for (const std::string& name : all) {
    ++unchosen[within_its_layer(name)];
  }
  for (const std::string& name : chosen) {
    --unchosen[within_its_layer(name)];
  }
  Value::List globs;
  std::set<std::string> listed;
  for (const std::string& name : chosen) {
    const std::string glob = unchosen[within_its_layer(name)] == 0 ? within_its_layer(name) : name;
    if (listed.insert(glob).second) {
      globs.emplace_back(glob);
    }
  }
  return globs;
}

std::vector<std::string> our_names(const std::vector<Weight>& weights) {
  std::vector<std::string> names(weights.size());
  std::ranges::transform(weights, names.begin(), &Weight::ours);
  return names;
}

std::vector<std::string> sparsity_entries(const ConfigTranslation& books,
                                          const Sections& sections) {
  const std::string key = sections.either("sparsity", "sparsity");
  return books.peek(key).empty() || !books.has(key) ? entries_of(books, key) : std::vector{key};
}

std::vector<std::string> selective_entries(const ConfigTranslation& books,
                                           const Sections& sections) {
  return entries_of(books,
                    sections.either("model.selective_grad", "SelectiveGrad", "selective_grads"));
}

std::vector<Treatment> treatments_of(ConfigTranslation& books, const Sections& sections,
                                     const std::vector<Weight>& weights) {
  std::vector<Treatment> treatments(weights.size());
  for (const std::string& entry : entries_of(books, sections.optimizer + "params")) {
    add_tags(books, entry, weights, treatments);
  }
  for (const auto& [name, glob, size, base] : rate_groups) {
    const std::string key = sections.optimizer + "adjust_learning_rate." + name;
    const bool is_adjusted = books.has(key);
    const double scale = books.real(
        key,
        books.option(base).empty() ? 1 : books.option(base).real() / books.option(size).real());
    for (size_t index = 0; index < weights.size(); ++index) {
      if (Treatment& one = treatments[index]; (is_adjusted || (scale != 1 && !one.is_adjusted)) &&
                                              has_name_like(weights[index], glob)) {
        one.rate_scale = scale;
        one.is_adjusted = is_adjusted;
      }
    }
  }
  return treatments;
}

}  // namespace trainer::mdl::modelzoo
