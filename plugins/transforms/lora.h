// LoRA: adds (alpha / rank) B A to the weight of each target, without ever forming B A.
#pragma once

#include <string>
#include <vector>

#include <trainer/api/tensor/device_queue.h>

#include "filtered.h"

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

  void declare(const TransformSetup& setup) override;
  std::string summary() const override;

 private:
  void adapt_linear(ModelGraph& graph, Block& block, Site& site) const;
  void adapt_embedding(ModelGraph& graph, Block& block, Site& site) const;

  Options* options_;
  int64_t rank_;
  double scale_;
  double dropout_;
  std::vector<std::string> adapted_;
  int64_t elements_ = 0;
};

}  // namespace trainer::transforms
