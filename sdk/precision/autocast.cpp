#include <trainer/sdk/precision/autocast.h>

#include <c10/util/ScopeExit.h>

// <ATen/autocast_mode.h> declares these, but includes every operator to do so.
namespace at::autocast {
bool is_autocast_enabled(c10::DeviceType device_type);
void set_autocast_enabled(c10::DeviceType device_type, bool enabled);
c10::ScalarType get_autocast_dtype(c10::DeviceType device_type);
void set_autocast_dtype(c10::DeviceType device_type, c10::ScalarType dtype);
bool is_autocast_cache_enabled();
void set_autocast_cache_enabled(bool enabled);
}  // namespace at::autocast

namespace trainer::sdk {

void run_autocast(c10::DeviceType device, at::ScalarType dtype,
                  const std::function<void()>& forward) {
  namespace autocast = at::autocast;
  if (dtype == at::kFloat) {
    forward();
    return;
  }
  const auto restore =
      c10::make_scope_exit([device, enabled = autocast::is_autocast_enabled(device),
                            before = autocast::get_autocast_dtype(device),
                            cached = autocast::is_autocast_cache_enabled()] {
        autocast::set_autocast_enabled(device, enabled);
        autocast::set_autocast_dtype(device, before);
        autocast::set_autocast_cache_enabled(cached);
      });
  autocast::set_autocast_enabled(device, true);
  autocast::set_autocast_dtype(device, dtype);
  // The cache would go on serving a weight's cast after an update.
  autocast::set_autocast_cache_enabled(false);
  forward();
}

}  // namespace trainer::sdk
