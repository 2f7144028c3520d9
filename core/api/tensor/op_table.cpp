#include <trainer/api/tensor/op_table.h>

#include <algorithm>
#include <format>

#include <trainer/api/log.h>

namespace trainer {

const void* OpTable::find(std::string_view id, const OpFeatures& used) const {
  const auto found = overrides_.find(id);
  if (found == overrides_.end()) {
    note_fallback(id, "does not override it");
    return nullptr;
  }
  for (const std::string_view feature : used) {
    if (std::ranges::count(found->second.features, feature) == 0) {
      note_fallback(id, "does not support its feature ", feature);
      return nullptr;
    }
  }
  has_found_an_override_.store(true, std::memory_order_relaxed);
  return found->second.function.get();
}

void OpTable::note_fallback(std::string_view id, std::string_view reason,
                            std::string_view feature) const {
  const std::scoped_lock lock(fallbacks_mutex_);
  if (logs_fallbacks_ && !fallbacks_.contains(id)) {
    fallbacks_.emplace(id);
    log::info(std::format("op {} runs in plain ATen: the backend {}{}", id, reason, feature));
  }
}

}  // namespace trainer
