// LoRA: adds (alpha / rank) B A to the weight of each target, without ever forming B A.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include <trainer/api/tensor/device_queue.h>

#include "filtered.h"
#include "token_rows.h"

namespace trainer::transforms {

class Lora final : public Filtered, public Replayable {
 public:
  static void declare_options(Options& options);
  explicit Lora(Options& options);

  void* query(std::string_view asked) noexcept override {
    return asked == Replayable::id ? static_cast<Replayable*>(this) : nullptr;
  }
  int precedence() const override { return 100; }
  bool adds_parameters() const override { return true; }
  bool begins_without_effect() const override { return true; }
  bool leaves_updates_alone() const override { return true; }

  void declare(const TransformSetup& setup) override;
  std::vector<const Parameter*> enlarged_parameters() const override;
  std::string summary() const override;
  void start(const TransformStep& step, bool restored) override;

 private:
  void freeze_model(const ModelGraph& graph);
  void train_token_rows(const TransformSetup& setup);
  void settle_tokens(const TransformSetup& setup, const std::vector<TokenTable>& tables);
  std::vector<int64_t> checked_tokens(int64_t vocab_size) const;
  /// An adapter's two factors, A and B.
  struct Factors {
    Site* site;
    Parameter* down;
    Parameter* up;
  };

  Factors declare_factors(ModelGraph& graph, Block& block, Site& site) const;
  void adapt_linear_layers(ModelGraph& graph, const std::vector<Factors>& all) const;
  void adapt_experts(ModelGraph& graph);
  void adapt_embedding(ModelGraph& graph, Block& block, Site& site) const;

  Options* options_;
  int64_t rank_;
  double scale_;
  double dropout_;
  std::vector<std::string> adapted_;
  int64_t elements_ = 0;

  // Only the first entry has these.
  std::vector<std::string> trained_in_full_;
  Value recorded_tokens_;
  /// The list may be longer than that of `run.init_from`.
  bool may_gain_tokens_ = false;
  std::deque<TokenRows> token_rows_;
};

}  // namespace trainer::transforms
