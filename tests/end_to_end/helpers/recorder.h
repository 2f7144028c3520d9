#pragma once

#include <filesystem>
#include <format>
#include <fstream>
#include <string_view>

#include <trainer/api/options.h>
#include <trainer/api/tensor/transform.h>

namespace trainer::probes {

/// Writes raw fp32 files <dir>/<what>-<step>/<parameter>, where <what> is start, gradients or
/// weights.
class Recorder final : public Transform {
 public:
  static void declare_options(Options& options) {
    options.declare("dir", OptionType::path, "Where to write").on_resume(OnResume::harmless);
  }

  explicit Recorder(Options& options) : dir_(options.string("dir")) {}

  void declare(const TransformSetup& setup) override { graph_ = setup.graph; }
  void start(const TransformStep& step, bool /*restored*/) override { record("start", step); }
  void transform_gradients(const TransformStep& step) override { record("gradients", step); }
  void transform_weights(const TransformStep& step) override { record("weights", step); }

 private:
  void record(std::string_view what, const TransformStep& step) const {
    const std::filesystem::path folder = dir_ / std::format("{}-{}", what, step.step);
    create_directories(folder);
    for (Parameter* parameter : graph_->parameters()) {
      if (what == "gradients" && !parameter->trainable()) {
        continue;
      }
      const at::Tensor& values = what == "gradients" ? parameter->gradient() : parameter->master();
      std::ofstream(folder / parameter->name(), std::ios::binary)
          .write(static_cast<const char*>(values.const_data_ptr()),
                 static_cast<std::streamsize>(values.nbytes()));
    }
  }

  std::filesystem::path dir_;
  const ModelGraph* graph_ = nullptr;
};

}  // namespace trainer::probes
