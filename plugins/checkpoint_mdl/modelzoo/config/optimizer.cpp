#include <algorithm>
#include <format>
#include <map>

#include <trainer/sdk/checkpoint/adapters.h>
#include <trainer/sdk/io/spelling.h>

#include "modelzoo/config/parts.h"
#include "modelzoo/config/selection.h"
#include "modelzoo/config/vocabulary.h"

namespace trainer::mdl::modelzoo {
namespace {

void translate_rule(ConfigTranslation& books, const Sections& sections) {
  const auto key_of_option = [&](const std::string& name) {
    const std::string lifted = sections.optimizer + "optim_params." + name;
    return books.has(lifted) ? lifted : sections.optimizer + name;
  };
  const std::string type = sections.either("optimizer.optimizer_type", "optimizer");
  const std::string name =
      sdk::lower_case(sections.is_flat ? books.text(type) : sections.optimizer_class);
  const auto* rule = std::ranges::find(update_rules, name, &UpdateRule::name);
  if (rule == update_rules.end()) {
    books.refuse(type, name.empty()     ? "it is missing; name an optimizer, such as AdamW"
                       : name == "muon" ? "trainer lacks Model Zoo's Muon, and has MaxText's"
                                        : "trainer lacks this optimizer");
    books.pass_over("*", "", sections.optimizer);
    return;
  }
  books.set("optimizer.name", name, type);
  const bool is_adam = name == "adam" || name == "adamw";
  books.set("optimizer.variant", is_adam ? Value("modelzoo") : Value());
  const std::string rate =
      key_of_option(books.peek(key_of_option("learning_rate")).empty() ? "lr" : "learning_rate");
  books.set("optimizer.lr", books.real(rate, rule->default_rate),
            books.has(rate) ? rate : "counts only where no schedule gives a learning rate");
  const std::map<std::string, Value> defaults{
      {"weight_decay", 0.0},
      {"betas", is_adam ? Value::List{0.9, 0.999} : Value()},
      {"eps", is_adam ? 1e-6 : Value()}};
  for (const std::string& option : sdk::split(rule->options, ' ')) {
    books.carry(key_of_option(option), "optimizer." + option,
                defaults.contains(option) ? defaults.at(option) : Value());
  }
  if (name == "adafactor") {
    books.require(key_of_option("clip_threshold"), 1, "other thresholds for Adafactor");
    books.require(key_of_option("beta1"), {}, "momentum for Adafactor");
    books.require(key_of_option("relative_step"), false, "relative steps for Adafactor");
    books.require(key_of_option("warmup_init"), false, "relative steps for Adafactor");
  }
  if (name == "adam" && books.real(key_of_option("weight_decay"), 0) != 0) {
    books.note(
        "Adam spares biases and LayerNorms its decay, which Model Zoo's fails to. "
        "optimizer.weight_decay_on = \"all\" does as it does.");
  }
  for (const UpdateRule& other : update_rules) {
    books.pass_over(other.options, idle_there, sections.optimizer);
  }
}

void translate_groups(ConfigTranslation& books, const Sections& sections,
                      std::vector<Weight> weights) {
  if (std::ranges::any_of(weights, sdk::is_adapter, &Weight::ours)) {
    std::erase_if(weights, [](const Weight& weight) { return !sdk::is_adapter(weight.ours); });
  }
  int groups = 0;
  const auto add_group = [&](const char* key, Value value, const std::string& source) {
    std::string table = std::format("optimizer.group.{}.", groups++);
    books.set(table + key, std::move(value), source);
    return table;
  };
  const Value decay = books.option("optimizer.weight_decay");
  if (books.option("model.arch") == Value("llama") &&
      std::ranges::any_of(weights, &Weight::is_norm) && !decay.empty() && decay != Value(0.0) &&
      decay != Value(0)) {
    if (sections.is_flat) {
      books.set(add_group("role", "norm", "Model Zoo decays RMSNorms up to release 2.7") +
                    "weight_decay_on",
                "all");
    } else {
      books.note(
          "RMSNorms do not decay, as from Model Zoo 2.8 on. For an older run, set "
          "optimizer.weight_decay_on = \"all\".");
    }
  }

  std::map<std::set<std::string>, std::vector<std::string>> by_tags;
  std::map<double, std::vector<std::string>> by_scale;
  for (size_t index = 0; const Treatment& treatment : treatments_of(books, sections, weights)) {
    const std::string& name = weights[index++].ours;
    if (!treatment.tags.empty()) {
      by_tags[treatment.tags].push_back(name);
    }
    if (treatment.is_adjusted) {
      by_scale[treatment.rate_scale].push_back(name);
    }
  }
  const std::vector<std::string> all = our_names(weights);
  for (const auto& [tags, names] : by_tags) {
    books.set(add_group("filter", as_filter(names, all), "params") + "tags",
              Value::List(tags.begin(), tags.end()), "tag");
  }
  for (const auto& [scale, names] : by_scale) {
    books.set(add_group("filter", as_filter(names, all), "adjust_learning_rate") + "lr_scale",
              scale);
  }
}

void translate_precision(ConfigTranslation& books, const Sections& sections) {
  const auto scaler = [&](const std::string& name) {
    return sections.either("optimizer." + name, "precision." + name);
  };
  books.carry(scaler("max_gradient_norm"), "optimizer.clip_norm", 0.0);
  books.carry(scaler("max_gradient_value"), "optimizer.clip_value");

  const std::string type_key = sections.either("model.fp16_type", "precision.fp16_type");
  const bool is_mixed = books.boolean(sections.either("model.mixed_precision", "precision.enabled"),
                                      !sections.is_flat && books.has(sections.init + "precision"));
  const std::string type = books.text(type_key, "bfloat16");
  if (type != "float16" && type != "bfloat16" && type != "cbfloat16") {
    books.refuse(type_key, "it must be float16, bfloat16 or cbfloat16");
  }
  const bool is_half = is_mixed && type == "float16";
  books.set("precision.dtype",
            is_half    ? "fp16"
            : is_mixed ? "bf16"
                       : "fp32",
            is_mixed ? "fp16_type" : "no mixed precision");
  if (is_mixed && type == "cbfloat16") {
    books.note(
        "cbfloat16 exists only on Cerebras' hardware, so this run uses bf16, which needs no loss "
        "scale.");
  }
  const std::string factor = scaler("loss_scaling_factor");
  const bool is_dynamic = books.peek(factor) == Value("dynamic");
  if (!is_dynamic) {
    const double scale = books.real(factor, 1);
    books.set("precision.loss_scale", scale != 1 || is_half ? Value(scale) : Value(),
              "loss_scaling_factor");
  } else if (is_half) {
    books.carry(factor, "precision.loss_scale");
    for (const auto& [theirs, ours] : {std::pair("initial_loss_scale", "initial_loss_scale"),
                                       {"min_loss_scale", "min_loss_scale"},
                                       {"max_loss_scale", "max_loss_scale"},
                                       {"steps_per_increase", "growth_steps"}}) {
      if (books.real(scaler(theirs), 0) != 0) {
        books.carry(scaler(theirs), std::string("precision.") + ours);
      }
    }
  }
  books.pass_over(
      "loss_scaling_factor initial_loss_scale min_loss_scale max_loss_scale steps_per_increase",
      "No dynamic loss scale is in use", scaler(""));
  books.pass_over("mixed_precision fp16_type", idle_there, sections.model);
}

}  // namespace

void translate_optimizer(ConfigTranslation& books, const Sections& sections,
                         const std::vector<Weight>& weights) {
  translate_precision(books, sections);
  translate_rule(books, sections);
  translate_groups(books, sections, weights);
}

}  // namespace trainer::mdl::modelzoo
