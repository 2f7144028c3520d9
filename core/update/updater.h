// An optimizer for each group of parameters, and the schedules that drive them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <trainer/api/tensor/device_queue.h>
#include <trainer/api/tensor/optimizer.h>

#include "config/configuration.h"
#include "network/network.h"
#include "state/run_state.h"
#include "update/parameter_groups.h"
#include "update/schedules.h"

namespace trainer {

class Updater {
 public:
  /// Creates the components, which check their options.
  explicit Updater(Configuration& configuration);

  /// Call it once the graph is complete but not yet laid out, since it may freeze parameters.
  void choose_groups(const ModelGraph& graph);
  void declare(Network& network, Mesh& mesh);
  void start(int64_t run_steps);
  /// Call it after `start`, for a run that resumes from `record`, which was saved with the
  /// `recorded` options. Brings the record's rewarming up to date.
  void resume(Configuration& configuration, const Settings& recorded, RunRecord& record,
              Catalog& catalog);

  bool offloads() const { return offloads_; }
  bool takes_bf16_masters() const { return prototype_->takes_bf16_masters(); }
  bool is_replayable() const { return prototype_->as<Replayable>() != nullptr; }
  /// Returns the components, each with the root of its state.
  std::vector<std::pair<StatePath, Component*>> components() const;
  /// A line for each group that the configuration has shaped.
  std::vector<std::string> describe() const;

  /// Returns the values for the update after `applied` others: the learning rate of `[scheduler]`,
  /// and then the learning rate and the weight decay of each group.
  std::vector<double> schedule(int64_t applied) const;

  /// If the groups are treated differently, returns each group's learning rate for that update,
  /// under the name of its first parameter.
  std::vector<std::pair<std::string, double>> rates_by_group(int64_t applied) const;

  /// Changes no state. `scheduled` is the schedule in fp32 on the device, and `squared_norms` are
  /// those of all stages' trainable parameters.
  void prepare(const Update& step, const at::Tensor& scheduled, const at::Tensor& squared_norms);
  void apply();

 private:
  struct Member {
    ParameterGroup group;
    /// This is null if the group uses the section's own options.
    std::unique_ptr<Options> options;
    /// Under offload it is only asked about its options, and has no parameters.
    std::unique_ptr<Optimizer> optimizer;
    /// Under offload, an optimizer for the group's parameters in each block.
    std::vector<std::pair<std::vector<Parameter*>, std::unique_ptr<Optimizer>>> of_blocks;
    // A driver is null where the optimizer's own value stays.
    const Scheduler* rate_driver = nullptr;
    const Scheduler* decay_driver = nullptr;
    /// The group's own number of updates; null unless unused parameters are skipped.
    const at::Tensor* count = nullptr;
    Update update;
    /// The group is known to be left out of this update.
    bool rests = false;
  };

  std::unique_ptr<Options> options_of(const ParameterGroup& group) const;
  std::unique_ptr<Optimizer> create_for(const Member& member) const;
  void declare_by_block(Member& member, OptimizerSetup setup) const;
  const Options& options_for(const Member& member) const;
  void warn_of_idle_rates(int64_t run_steps) const;
  void warn_of_idle_decay_options() const;
  void warn_of_idle_decays(int64_t run_steps) const;
  void skip_if_unused(Member& member, const at::Tensor& squared_norm) const;

  ChosenComponent chosen_;
  const Options& core_;
  /// Has the section's own options, and no parameters.
  std::unique_ptr<Optimizer> prototype_;
  Schedules schedules_;
  bool offloads_;
  std::vector<Member> members_;
  Network* network_ = nullptr;
  bool takes_shards_ = true;
};

}  // namespace trainer
