// Sends each call of an op to the backend's override, or else to the op's reference.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <trainer/api/trace.h>

namespace trainer {

/// Optional features of an op, each by a name that the op defines as a constant.
using OpFeatures = std::vector<std::string_view>;

/// The ops that a backend overrides.
///
/// An op is a struct of arguments with an `id`, a `Result` type, and a method `reference()` in
/// plain ATen. The SDK's are in <trainer/sdk/ops/ops.h>; a plugin may add its own.
///
/// An op with optional features also has `OpFeatures features() const`, which lists those that this
/// call uses. An override is offered the call only if it has declared them all. So a backend that
/// was written before a feature existed cannot ignore it and give a wrong result.
class OpTable {
 public:
  /// Returns nothing to decline a call, which then runs on the reference.
  template <class Op>
  using Override = std::function<std::optional<typename Op::Result>(const Op&)>;

  /// Whether the log names each op that runs on its reference.
  enum class Fallbacks { logged, silent };

  explicit OpTable(Fallbacks fallbacks = Fallbacks::logged)
      : logs_fallbacks_(fallbacks == Fallbacks::logged) {}
  OpTable(const OpTable&) = delete;
  OpTable& operator=(const OpTable&) = delete;

  template <class Op>
  void provide(Override<Op> function, const OpFeatures& supported = {}) {
    overrides_[std::string(Op::id)] = {std::make_shared<Override<Op>>(std::move(function)),
                                       {supported.begin(), supported.end()}};
  }

  template <class Op>
  typename Op::Result run(const Op& op) const {
    const TraceSpan span(Op::id);
    // An op's arguments state its precision.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    OpFeatures used;
    if constexpr (requires { op.features(); }) {
      used = op.features();
    }
    if (const auto* function = static_cast<const Override<Op>*>(find(Op::id, used))) {
      if (auto result = (*function)(op)) {
        return *std::move(result);
      }
      note_fallback(Op::id, "declined a call");
    }
    return op.reference();
  }

  /// Whether the backend has declared this feature. If not, a layer can use simpler calls that do
  /// the same, and so stay off the reference.
  template <class Op>
  bool supports(std::string_view feature) const {
    const auto found = overrides_.find(Op::id);
    return found != overrides_.end() && std::ranges::count(found->second.features, feature) > 0;
  }

  /// For the host: whether any call was offered to an override.
  bool has_found_an_override() const { return has_found_an_override_; }
  /// For the host: takes over the overrides of a table whose backend has started.
  void borrow_from(const OpTable& other) { overrides_ = other.overrides_; }

 private:
  struct Provided {
    std::shared_ptr<void> function;
    std::vector<std::string> features;
  };

  /// Null if no override supports these features, and then the log says why.
  const void* find(std::string_view id, const OpFeatures& used) const;
  void note_fallback(std::string_view id, std::string_view reason,
                     std::string_view feature = "") const;

  std::map<std::string, Provided, std::less<>> overrides_;
  bool logs_fallbacks_;
  mutable std::atomic<bool> has_found_an_override_ = false;
  // A backward pass may run ops on another thread.
  mutable std::mutex fallbacks_mutex_;
  mutable std::set<std::string, std::less<>> fallbacks_;
};

}  // namespace trainer
