#pragma once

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

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <trainer/api/trace.h>

namespace trainer {

/// The ops that a backend overrides.
///
/// An op is a struct of arguments with a versioned `id`, a `Result` type, and a method
/// `reference()` in plain ATen. The SDK's are in <trainer/sdk/ops/ops.h>; a plugin may add its own.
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
  void provide(Override<Op> function) {
    store(Op::id, std::make_shared<Override<Op>>(std::move(function)));
  }

  template <class Op>
  typename Op::Result run(const Op& op) const {
    const TraceSpan span(Op::id);
    // An op's arguments state its precision.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    if (const auto* function = static_cast<const Override<Op>*>(find(Op::id))) {
      if (auto result = (*function)(op)) {
        return *std::move(result);
      }
    }
    note_fallback(Op::id);
    return op.reference();
  }

  /// For the host: whether any op that was run had one.
  bool has_found_an_override() const { return has_found_an_override_; }

 private:
  void store(std::string_view id, std::shared_ptr<void> function);
  const void* find(std::string_view id) const;
  void note_fallback(std::string_view id) const;

  std::map<std::string, std::shared_ptr<void>, std::less<>> overrides_;
  bool logs_fallbacks_;
  mutable std::atomic<bool> has_found_an_override_ = false;
  // A backward pass may run ops on another thread.
  mutable std::mutex fallbacks_mutex_;
  mutable std::set<std::string, std::less<>> fallbacks_;
};

}  // namespace trainer
