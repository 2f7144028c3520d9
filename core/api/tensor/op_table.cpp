#include <trainer/api/tensor/op_table.h>

#include <atomic>
#include <format>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include <trainer/api/log.h>

namespace trainer {

struct OpTable::Fields {
  std::map<std::string, std::shared_ptr<void>, std::less<>> overrides;
  bool logs_fallbacks = true;
  std::atomic<bool> has_found_an_override = false;
  // A backward pass may run ops on another thread.
  std::mutex fallbacks_mutex;
  std::set<std::string, std::less<>> fallbacks;
};

OpTable::OpTable(Fallbacks fallbacks) : fields_(std::make_unique<Fields>()) {
  fields_->logs_fallbacks = fallbacks == Fallbacks::logged;
}

OpTable::~OpTable() = default;

void OpTable::store(std::string_view id, std::shared_ptr<void> function) {
  fields_->overrides.insert_or_assign(std::string(id), std::move(function));
}

const void* OpTable::find(std::string_view id) const {
  const auto found = fields_->overrides.find(id);
  if (found == fields_->overrides.end()) {
    return nullptr;
  }
  fields_->has_found_an_override.store(true, std::memory_order_relaxed);
  return found->second.get();
}

bool OpTable::has_found_an_override() const {
  return fields_->has_found_an_override;
}

void OpTable::note_fallback(std::string_view id) const {
  const std::scoped_lock lock(fields_->fallbacks_mutex);
  if (fields_->logs_fallbacks && !fields_->fallbacks.contains(id)) {
    fields_->fallbacks.emplace(id);
    log::info(std::format("op {} runs in plain ATen: the backend {}", id,
                          find(id) != nullptr ? "declined a call" : "does not override it"));
  }
}

}  // namespace trainer
