// The interface of a transform, which changes a model or its updates, as adapters and masks do.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <trainer/api/component.h>
#include <trainer/api/tensor/model.h>
#include <trainer/api/tensor/state_slots.h>

namespace trainer {

class OpTable;
class Transform;

/// The weights that have a row for each token. Either may be null, and tied ones are the same.
struct TokenTables {
  const Parameter* embedding = nullptr;
  const Parameter* head = nullptr;
};

/// Gives the tokens whose rows in those tables the model of `run.init_from` has never learned:
/// those that the vocabulary has gained, and those of the training data whose rows are another
/// token's.
using UntrainedTokens = std::function<std::vector<int64_t>(const TokenTables&)>;

struct TransformSetup {
  ModelGraph* graph = nullptr;
  StateSlots* state = nullptr;
  /// The transforms of this name, this one included, in the order of the configuration.
  std::vector<Transform*> namesakes;
  /// The run begins with the weights of `run.init_from`, and not with random ones.
  bool begins_with_loaded_weights = false;
  /// Empty unless those weights are about to be loaded. It reads some of them, and of the data.
  UntrainedTokens untrained_tokens;
  /// The transform's options in the checkpoint that is being resumed or run, if there is one.
  std::map<std::string, Value> recorded;
};

struct TransformStep {
  /// The step under way; for `start`, the number of steps done.
  int64_t step = 0;
  uint64_t seed = 0;
  const OpTable* ops = nullptr;
  /// The optimizer's tensors that are shaped like the parameter's `slice`.
  std::function<Tensors(const Parameter&)> optimizer_state;
  /// If true, those tensors have the parameter's whole shape, and only one of its `shards` has
  /// them.
  bool optimizer_state_is_whole = false;
};

/// Changes a declared model and its updates. Every worker calls each function, with the others.
class Transform : public Component {
 public:
  static constexpr Kind kind = Kind::transform;

  /// Transforms run in rising order of this, and equals in the order of the configuration. The
  /// built-in ones have 100 to 400, which docs/concepts/plugins.md lists.
  virtual int precedence() const { return 1000; }
  /// If so, it counts as a part of the model: `run.init_from` brings it along with the weights.
  virtual bool adds_parameters() const { return false; }
  /// If so, it never writes weights or the optimizer's state after `start`. Only then may that
  /// state be packed or offloaded.
  virtual bool leaves_updates_alone() const { return false; }
  /// If so, it changes the model only by `Site::add_product`, and by zeros until it is trained. The
  /// model without those products then serves as an objective's reference.
  virtual bool begins_without_effect() const { return false; }

  /// Before allocation: add or freeze parameters, hook sites, declare state.
  virtual void declare(const TransformSetup& setup) = 0;
  /// Once declared: those of its parameters that `run.init_from` may lack, or have smaller. The new
  /// elements of a smaller one are zeros.
  virtual std::vector<const Parameter*> enlarged_parameters() const { return {}; }
  /// Once declared, for the log: a line on what it does to this model.
  virtual std::string summary() const { return ""; }
  /// Once the weights are initialised, or `restored` together with this transform's state. Nothing
  /// may change a frozen parameter later.
  virtual void start(const TransformStep& /*step*/, bool /*restored*/) {}
  /// When the gradients are complete and unscaled, before their norm is taken.
  virtual void transform_gradients(const TransformStep& /*step*/) {}
  /// After each applied update.
  virtual void transform_weights(const TransformStep& /*step*/) {}
};

/// Optional, for a transform that has the optimizer update other weights than the model uses.
class AroundUpdate {
 public:
  static constexpr std::string_view id = "around-update/1";

  virtual void before_update(const TransformStep& step) = 0;
  /// Comes before any transform's `transform_weights`.
  virtual void after_update(const TransformStep& step) = 0;

 protected:
  ~AroundUpdate() = default;
};

/// Optional, for a transform that has numbers for the `summary` event after each step.
class Summarizing {
 public:
  static constexpr std::string_view id = "summarizing/1";
  /// The host adds up each of the two numbers over all calls and workers, and logs their ratio.
  using Report = std::function<void(const std::string& name, double sum, double count)>;

  /// Every worker reports the same names.
  virtual void summarize(const Report& report) const = 0;

 protected:
  ~Summarizing() = default;
};

}  // namespace trainer
