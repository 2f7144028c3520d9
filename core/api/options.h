// How a component declares its options, and reads the values that the host has checked.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <trainer/api/component.h>
#include <trainer/api/value.h>

namespace trainer {

enum class OptionType {
  boolean,
  integer,
  real,
  string,
  path,    ///< Made absolute by the host: against the file that set it, or the working directory.
  choice,  ///< One of the option's `words`.
};

/// What a run does when it resumes with another value than its checkpoint recorded.
enum class OnResume {
  applies,   ///< Training continues with the new value, and the log shows both.
  harmless,  ///< The same, and the weights do not depend on it, so a finished run accepts it too.
  guarded,   ///< Refused without `run.accept_changes`.
  fixed,     ///< Refused.
};

/// What a command other than training uses options for. An option affects the same uses as its
/// section (docs/concepts/plugins.md lists them), unless it declares `also_for` or `not_for`. A
/// command refuses an override that would not affect it.
enum class OptionUse {
  nothing,
  reading,      ///< Finding or reading a checkpoint. Such an option affects `translating` too.
  translating,  ///< Reading one by `CheckpointReader::translated`.
  listing,
  converting,
  evaluating,
  generating,
  showing_data,
  tokenizing,
  checking_coordinates,
  loading_weights,  ///< Any command whose model takes its weights from a checkpoint.
};
using AlsoFor = OptionUse;

/// A problem that the host reports, and that an option of a component may solve.
enum class RunProblem {
  activation_memory,
  staging_memory,
  ram_disk_memory,
  no_validation_set,
  cache_memory
};

/// The declaration of one option.
class Option {
 public:
  Option(std::string name, OptionType type, std::string help)
      : name_(std::move(name)), type_(type), help_(std::move(help)) {}
  Option(const Option&) = delete;
  Option& operator=(const Option&) = delete;

  Option& by_default(Value value);
  /// For the help text, where the default depends on something else and is set by `resolve`.
  Option& by_default_from(std::string description) {
    return with(default_source_, std::move(description));
  }
  Option& at_least(double bound) { return with(lower_, Bound{bound, true}); }
  Option& above(double bound) { return with(lower_, Bound{bound, false}); }
  Option& at_most(double bound) { return with(upper_, Bound{bound, true}); }
  Option& below(double bound) { return with(upper_, Bound{bound, false}); }
  /// Words accepted in place of a value of the type, such as "auto"; their case is ignored.
  Option& words(std::vector<std::string> accepted);
  /// Takes a list of `size` values. With no size it takes any number, and one value as a list.
  Option& list(std::optional<size_t> size = std::nullopt);
  Option& on_resume(OnResume rule) { return with(on_resume_, rule); }
  /// The option belongs to one invocation, like a number of threads. Any other option that a resume
  /// does not state keeps the value that the run recorded.
  Option& per_start() { return with(is_per_start_, true); }
  /// The option names a program, so no file may set it, and no run records it.
  Option& only_on_command_line() { return with(is_only_on_command_line_, true); }
  /// For an option that is newer than some runs, and always has a value: a run whose record lacks
  /// it resumes with this one, which gives the behaviour that the run began with.
  Option& formerly(Value value) { return with(former_value_, std::move(value)); }
  /// The hosts of one run may give it different values, as for a path.
  Option& per_host() { return with(is_per_host_, true); }
  /// Another value changes only how results are rounded. A resume that changes it says so.
  Option& affects_rounding() { return with(affects_rounding_, true); }
  /// The log's line on a model or a checkpointer shows its value.
  Option& in_summary() { return with(is_in_summary_, true); }
  Option& also_for(OptionUse use);
  Option& not_for(OptionUse use) { return with(uses_[use], false); }
  /// The host's message about the problem gives this advice, such as "set model.KEY=VALUE".
  Option& solves(RunProblem problem, std::string advice);
  /// For an optimizer: its saved state means something else under another value, so a run that
  /// takes the state from `run.init_from` warns of a difference.
  Option& shapes_state() { return with(shapes_state_, true); }
  /// For an optimizer: unless its value is "all", weight decay spares norms and biases.
  Option& limits_decay() { return with(limits_decay_, true); }

  const std::string& name() const { return name_; }
  OptionType type() const { return type_; }
  const std::string& help() const { return help_; }
  const Value& default_value() const { return default_value_; }
  const std::vector<std::string>& words() const { return words_; }
  OnResume on_resume() const { return on_resume_; }
  bool is_per_start() const { return is_per_start_; }
  bool is_only_on_command_line() const { return is_only_on_command_line_; }
  const Value& former_value() const { return former_value_; }
  bool is_per_host() const { return is_per_host_; }
  bool does_affect_rounding() const { return affects_rounding_; }
  bool is_in_summary() const { return is_in_summary_; }
  /// `by_default` is the answer for its section.
  bool affects(OptionUse use, bool by_default) const;
  const std::map<RunProblem, std::string>& advice() const { return advice_; }
  bool does_shape_state() const { return shapes_state_; }
  bool does_limit_decay() const { return limits_decay_; }
  /// For people: "an integer of at least 1, or auto".
  std::string describe_values() const;
  /// For people: the default, or where it comes from; empty if there is none.
  std::string describe_default() const;

  /// `value` in its one canonical form (1 as 1.0 for a float, "AUTO" as "auto"), if it is valid.
  std::optional<Value> canonical(const Value& value) const;

 private:
  struct Bound {
    double value = 0;
    bool inclusive = true;
  };

  template <class Field, class T>
  Option& with(Field& field, T&& value) {
    field = std::forward<T>(value);
    return *this;
  }
  std::optional<Value> word(const Value& value) const;
  std::optional<Value> item(const Value& value) const;
  bool in_range(double number) const;
  std::string describe_range() const;
  std::string describe_item() const;

  std::string name_;
  OptionType type_;
  std::string help_;
  Value default_value_;
  std::string default_source_;
  std::optional<Bound> lower_;
  std::optional<Bound> upper_;
  std::vector<std::string> words_;
  bool is_list_ = false;
  std::optional<size_t> list_size_;
  OnResume on_resume_ = OnResume::applies;
  bool is_per_start_ = false;
  bool is_only_on_command_line_ = false;
  Value former_value_;
  bool is_per_host_ = false;
  bool affects_rounding_ = false;
  bool is_in_summary_ = false;
  std::map<OptionUse, bool> uses_;
  std::map<RunProblem, std::string> advice_;
  bool shapes_state_ = false;
  bool limits_decay_ = false;
};

class Options;

/// An array of tables within a section, such as `[[optimizer.group]]`.
struct Tables {
  struct Entry {
    /// The options from `declare`, and `name` if the entry chooses a component.
    Options* options = nullptr;
    /// The options of its component.
    Options* component_options = nullptr;
    std::function<std::unique_ptr<Component>()> create_component;

    /// `T` is the interface of the tables' kind.
    template <class T>
    std::unique_ptr<T> create() const {
      return std::unique_ptr<T>(static_cast<T*>(create_component().release()));
    }
  };

  std::string name;
  std::string help;

  // Whoever declares the tables sets these.
  /// The options of each entry.
  void (*declare)(Options&) = nullptr;
  /// If set, each entry also chooses a component of this kind, from any plugin, by its `name`.
  std::optional<Kind> kind;
  /// Each entry also takes the options of the section's own component, to override them.
  bool overrides = false;
  /// One plain table at most, and no array.
  bool is_single = false;

  /// The host fills these before it creates the component.
  std::vector<Entry> entries;
};

/// The options of one component: declared by it, filled and checked by the host, then read by it.
/// They outlive the component. Using a name that was not declared throws std::logic_error.
class Options {
 public:
  /// `section` prefixes names in messages: "optimizer", "transform.NAME".
  explicit Options(std::string section) : section_(std::move(section)) {}
  Options(const Options&) = delete;
  Options& operator=(const Options&) = delete;

  /// A dot in `name` makes a sub-table: "warmup.steps".
  Option& declare(std::string name, OptionType type, std::string help);
  /// One that is declared already, to say more about it.
  Option& declaration(std::string_view name) { return *at(name).option; }

  Tables& declare_tables(std::string name, std::string help);

  /// Whether there is a value: the user's, a default or a resolved one.
  bool has(std::string_view name) const { return !value(name).empty(); }
  /// Whether the user gave the value.
  bool was_set(std::string_view name) const { return at(name).origin.has_value(); }
  /// Whether the value is this word.
  bool is(std::string_view name, std::string_view word) const;

  const Value& value(std::string_view name) const;
  bool boolean(std::string_view name) const { return value(name).boolean(); }
  int64_t integer(std::string_view name) const { return value(name).integer(); }
  double real(std::string_view name) const { return value(name).real(); }
  const std::string& string(std::string_view name) const { return value(name).string(); }
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> strings(std::string_view name) const;
  const std::vector<Tables::Entry>& tables(std::string_view name) const;

  /// Gives `choice` to an option that has no value or is "auto", so that the run records what was
  /// really used. A resume derives it again. Returns the value now in force.
  const Value& resolve(std::string_view name, const Value& choice);

  /// Throws a Refusal with the option's full name, its value, where it was set, and `reason`.
  [[noreturn]] void refuse(std::string_view name, std::string_view reason) const;
  /// Logs, once in a process, that it has no effect and why, if it was set to other than its
  /// default. `reason` continues "it has no effect": "without run.init_from".
  void warn_of_no_effect(std::string_view name, std::string_view reason) const;

  const std::string& section() const { return section_; }
  /// In the order of declaration.
  std::vector<const Option*> declared() const;
  /// Where it was set, or "the default".
  std::string origin(std::string_view name) const {
    return at(name).origin.value_or("the default");
  }
  /// Null if there is no such option.
  const Option* find(std::string_view name) const;

  // For the host.
  std::vector<Tables*> declared_tables() const;
  /// Throws a Refusal if the value is not valid. `origin`: "run.toml:12", "the command line".
  void set(std::string_view name, const Value& value, std::string origin);
  /// Whether `resolve` gave the value.
  bool is_derived(std::string_view name) const { return at(name).is_derived; }
  /// The value that was set comes from a record, and counts as derived if `resolve` agrees with it.
  void mark_as_possibly_derived(std::string_view name) { at(name).may_be_derived = true; }

 private:
  struct Entry {
    /// On the heap, since `declare` returns a reference to it.
    std::unique_ptr<Option> option;
    /// Empty while the default is in force.
    Value value;
    /// Absent unless the user gave a value.
    std::optional<std::string> origin;
    bool is_derived = false;
    bool may_be_derived = false;

    const std::string& name() const { return option->name(); }
  };

  const Entry& at(std::string_view name) const;
  Entry& at(std::string_view name);
  [[noreturn]] void refuse_value(std::string_view name, const Value& value, std::string_view origin,
                                 std::string_view reason) const;

  std::string section_;
  std::vector<Entry> entries_;
  /// The host fills them through `declared_tables`.
  mutable std::deque<Tables> tables_;
};

}  // namespace trainer
