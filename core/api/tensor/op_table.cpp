#include <trainer/api/tensor/op_table.h>

#include <format>

#include <trainer/api/log.h>

namespace trainer {

void OpTable::store(std::string_view id, std::shared_ptr<void> function) {
  overrides_.insert_or_assign(std::string(id), std::move(function));
}

const void* OpTable::find(std::string_view id) const {
  const auto found = overrides_.find(id);
  if (found == overrides_.end()) {
    return nullptr;
  }
  has_found_an_override_.store(true, std::memory_order_relaxed);
  return found->second.get();
}

void OpTable::note_fallback(std::string_view id) const {
  const std::scoped_lock lock(fallbacks_mutex_);
  if (logs_fallbacks_ && !fallbacks_.contains(id)) {
    fallbacks_.emplace(id);
    log::info(std::format("op {} runs in plain ATen: the backend {}", id,
                          find(id) != nullptr ? "declined a call" : "does not override it"));
  }
}

}  // namespace trainer
