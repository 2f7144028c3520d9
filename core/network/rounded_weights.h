// The copies that blocks compute with, of the parameters that a transform rounds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <c10/util/ScopeExit.h>

#include "mesh/layout.h"

namespace trainer {

class RoundedWeights {
 public:
  RoundedWeights() = default;
  /// The masters must be bound. If `fused`, a handle's copies lie together, as its masters do.
  RoundedWeights(const Layout& layout, bool fused);

  static size_t bytes(const Layout& layout, bool fused);

  /// Rounds what has been written since the last call.
  void refresh(const OpTable& ops);

  /// The parameters show the copies for as long as the result lives.
  [[nodiscard]] auto shown() const {
    for (const Copy& copy : copies_) {
      copy.parameter->show_instead(copy.values);
    }
    return c10::make_scope_exit([this] {
      for (const Copy& copy : copies_) {
        copy.parameter->show_instead({});
      }
    });
  }

 private:
  struct Copy {
    Parameter* parameter;
    at::Tensor values;
    std::optional<uint64_t> version;
  };

  std::vector<Copy> copies_;
};

}  // namespace trainer
