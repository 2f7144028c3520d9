#include <algorithm>
#include <array>
#include <format>
#include <map>

#include <trainer/sdk/io/spelling.h>

#include "modelzoo/config/parts.h"

namespace trainer::mdl::modelzoo {
namespace {

struct CurveName {
  std::string_view theirs;
  std::string_view ours;
  /// Each is "theirs:ours", with ":default" unless it is required; "?" stands for our default.
  std::string_view options;
};

constexpr std::array<CurveName, 15> curve_names{{
    {"constant", "constant", "learning_rate:start"},
    {"polynomial", "polynomial",
     "initial_learning_rate:start end_learning_rate:end total_iters:steps power:power:?"},
    {"linear", "linear", "initial_learning_rate:start end_learning_rate:end total_iters:steps"},
    {"cosinedecay", "cosine",
     "initial_learning_rate:start end_learning_rate:end total_iters:steps"},
    {"exponential", "exponential",
     "initial_learning_rate:start total_iters:period decay_rate:factor staircase:staircase:?"},
    {"inverseexponentialtimedecay", "inverse_time",
     "initial_learning_rate:start step_exponent:power total_iters:period decay_rate:factor "
     "staircase:staircase:?"},
    {"inversesquarerootdecay", "inverse_sqrt",
     "initial_learning_rate:start:1 scale:factor:1 warmup_steps:flat_steps:1"},
    {"piecewiseconstant", "piecewise", "learning_rates:values milestones:milestones"},
    {"multistep", "multi_step", "initial_learning_rate:start gamma:factor milestones:milestones"},
    {"step", "step", "initial_learning_rate:start step_size:period gamma:factor"},
    {"multiplicative", "multiplicative", "initial_learning_rate:start coefficient:factor"},
    {"cosineannealing", "cosine_annealing",
     "initial_learning_rate:start T_max:steps eta_min:end:0"},
    {"cosineannealingwarmrestarts", "cosine_restarts",
     "initial_learning_rate:start T_0:steps eta_min:end:0"},
    {"cyclic", "cyclic",
     "base_lr:start max_lr:peak step_size_up:up_steps:? step_size_down:down_steps:? mode:mode:?"},
    {"onecycle", "one_cycle",
     "initial_learning_rate:start max_lr:peak total_steps:steps:1000 pct_start:up_fraction:? "
     "three_phase:three_phase:?"},
}};

/// One of their schedulers, in either form.
struct Schedule {
  Schedule(ConfigTranslation& books, const std::string& entry) {
    const std::vector<std::string> keys = books.children(entry);
    const bool is_flat = books.peek(entry + ".scheduler").holds<std::string>() || keys.size() != 1;
    class_key = entry + '.' + (is_flat ? "scheduler" : keys.front());
    prefix = (is_flat ? entry : class_key) + '.';
    type = sdk::lower_case(is_flat ? books.text(class_key) : keys.front());
    drives_decay = type.ends_with("wd");
    for (const std::string_view suffix : {"lr", "wd", "scheduler"}) {
      type.resize(type.size() - (type.ends_with(suffix) ? suffix.size() : 0));
    }
  }

  /// Model Zoo's key for an option that has this name in a scheduler of the learning rate.
  std::string key(const std::string& option) const {
    static const std::map<std::string, std::string> for_decay{
        {"learning_rate", "val"},
        {"learning_rates", "vals"},
        {"initial_learning_rate", "initial_val"},
        {"end_learning_rate", "end_val"},
        {"base_lr", "base_val"},
        {"max_lr", "max_val"}};
    return prefix + (drives_decay && for_decay.contains(option) ? for_decay.at(option) : option);
  }

  std::string class_key;
  std::string prefix;
  std::string type;
  bool drives_decay = false;
};

void translate_curve(ConfigTranslation& books, const Schedule& curve, const std::string& table) {
  const auto* name = std::ranges::find(curve_names, curve.type, &CurveName::theirs);
  if (name == curve_names.end()) {
    books.refuse(curve.class_key, "trainer lacks this scheduler; a plugin can add one");
    books.pass_over("*", "", curve.prefix);
    return;
  }
  books.set(table + "name", name->ours, curve.class_key);
  for (const std::string& option : sdk::split(name->options, ' ')) {
    const std::vector<std::string> parts = sdk::split(option, ':');
    if (parts.size() == 2 && !books.has(curve.key(parts[0]))) {
      books.refuse(curve.key(parts[0]), "it is missing, and this scheduler needs it");
    }
    books.carry(curve.key(parts[0]), table + parts[1],
                parts.size() == 3 && parts[2] != "?" ? Value(std::stoi(parts[2])) : Value());
  }
  books.take(curve.key("total_iters"));
  if ((curve.type == "polynomial" || curve.type == "linear") &&
      books.boolean(curve.key("cycle"), false)) {
    books.set(table + "after", "stretch", "cycle");
    books.note(
        "The schedule cycles, which Model Zoo's fails to. Take out `after` to hold its last "
        "value.");
  } else if (curve.type == "cosineannealingwarmrestarts") {
    books.require(curve.key("T_mult"), 1, "periods that grow");
  } else if (curve.type == "cyclic") {
    if (books.peek(curve.key("mode")) == Value("exp_range")) {
      books.carry(curve.key("gamma"), table + "factor", 1);
    }
    books.pass_over("gamma scale_mode", idle_there, curve.prefix);
  } else if (curve.type == "onecycle") {
    books.set(table + "final_fraction", 1 / books.real(curve.key("final_div_factor"), 1e4),
              "final_div_factor");
    const std::string shape = books.text(curve.key("anneal_strategy"), "cos");
    books.set(table + "shape", shape == "cos" ? "cosine" : shape, "anneal_strategy");
  }
}

void translate_schedule(ConfigTranslation& books, const std::string& entry,
                        const std::string& table);

void translate_phases(ConfigTranslation& books, const std::vector<std::string>& entries,
                      const std::string& table, bool is_chain, Value milestones) {
  books.set(table + "name", is_chain ? "chain" : "sequence");
  Value::List sums;
  for (size_t index = 0; index < entries.size(); ++index) {
    translate_schedule(books, entries[index], std::format("{}phase.{}.", table, index));
    if (is_chain || !milestones.empty() || index + 1 == entries.size()) {
      continue;
    }
    const std::string length = Schedule(books, entries[index]).key("total_iters");
    if (!books.has(length)) {
      books.refuse(length, "it is missing, and every scheduler but the last needs it");
    }
    constexpr int64_t longest = int64_t{1} << 40U;
    sums.emplace_back((sums.empty() ? 0 : sums.back().integer()) +
                      std::clamp<int64_t>(books.integer(length, 0), 0, longest));
  }
  books.set(table + "milestones", sums.empty() ? std::move(milestones) : Value(sums),
            "total_iters");
}

void translate_schedule(ConfigTranslation& books, const std::string& entry,
                        const std::string& table) {
  const Schedule schedule(books, entry);
  if (schedule.type == "sequential" || schedule.type == "chained") {
    translate_phases(books, entries_of(books, schedule.prefix + "schedulers"), table,
                     schedule.type == "chained", books.take(schedule.prefix + "milestones"));
  } else if (schedule.type == "scaleperparam" && !schedule.drives_decay) {
    translate_schedule(books, schedule.prefix + "scheduler",
                       table);  // A group's lr_scale always acts.
  } else {
    translate_curve(books, schedule, table);
  }
}

void translate_flat_schedule(ConfigTranslation& books) {
  const std::vector<std::string> entries = entries_of(books, "optimizer.learning_rate");
  bool is_chain = false;
  for (const std::string& entry : entries) {
    is_chain =
        sdk::lower_case(books.text(entry + ".main_scheduler")).starts_with("chained") || is_chain;
  }
  if (entries.size() == 1) {
    translate_schedule(books, entries.front(), "scheduler.");
  } else if (!entries.empty()) {
    translate_phases(books, entries, "scheduler.", is_chain, {});
  }
}

/// Model Zoo's schedules of weight decay also apply to norms and biases, which otherwise have none.
void decay_everything(ConfigTranslation& books, const std::vector<std::string>& tags) {
  if (tags.empty()) {
    books.set("optimizer.weight_decay_on", "all", "the schedule of the decay");
  }
  for (int index = 0; !books.option(std::format("optimizer.group.{}.filter", index)).empty();
       ++index) {
    const std::string table = std::format("optimizer.group.{}.", index);
    const Value own = books.option(table + "tags");
    if (!own.empty() && std::ranges::any_of(tags, [&](const Value& tag) {
          return std::ranges::count(own.list(), tag) > 0;
        })) {
      books.set(table + "weight_decay_on", "all", "the schedule of the decay");
    }
  }
}

}  // namespace

void translate_schedulers(ConfigTranslation& books, const Sections& sections) {
  books.set("scheduler.name", "constant");
  if (sections.is_flat) {
    translate_flat_schedule(books);
    return;
  }
  int extras = 0;
  std::set<std::string> taken;
  for (const std::string& entry : entries_of(books, sections.init + "schedulers")) {
    const Schedule schedule(books, entry);
    const std::vector<std::string> tags = books.texts(schedule.prefix + "param_group_tags");
    std::string table = schedule.drives_decay ? "scheduler.weight_decay." : "scheduler.";
    if (!tags.empty()) {
      table = std::format("scheduler.extra.{}.", extras++);
      books.set(table + "tags", Value::List(tags.begin(), tags.end()), "param_group_tags");
      books.set(table + "drives", schedule.drives_decay ? Value("weight_decay") : Value());
    } else if (!taken.insert(table).second) {
      books.refuse(entry,
                   "an earlier scheduler drives the same groups; give each its param_group_tags");
      continue;
    }
    translate_schedule(books, entry, table);
    if (schedule.drives_decay) {
      decay_everything(books, tags);
    }
  }
}

}  // namespace trainer::mdl::modelzoo
