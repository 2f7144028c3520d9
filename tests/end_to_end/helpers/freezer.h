#pragma once

#include <trainer/api/options.h>
#include <trainer/api/tensor/transform.h>

namespace trainer::probes {

class Freezer final : public Transform {
 public:
  static void declare_options(Options& options) {
    options.declare("names", OptionType::string, "Freeze the parameters whose names hold these")
        .list();
  }

  explicit Freezer(Options& options) : options_(options) {}

  void declare(const TransformSetup& setup) override {
    for (Parameter* parameter : setup.graph->parameters()) {
      for (const std::string& name : options_.strings("names")) {
        if (parameter->name().find(name) != std::string::npos) {
          parameter->freeze();
        }
      }
    }
  }

 private:
  const Options& options_;
};

}  // namespace trainer::probes
