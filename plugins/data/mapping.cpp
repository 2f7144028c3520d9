// The system reports a mapped page that cannot be read by SIGBUS, which would end the process
// without a word. A thread that reads one through this file jumps out of the handler instead.
#include "mapping.h"

#include <csetjmp>
#include <csignal>

namespace trainer::data {
namespace {

thread_local sigjmp_buf* volatile way_out = nullptr;
struct sigaction former_handling{};

void on_bus_error(int number, siginfo_t* cause, void* /*context*/) {
  if (cause->si_code > 0 && way_out != nullptr) {
    siglongjmp(*way_out, 1);
  }
  ::sigaction(number, &former_handling, nullptr);
  (void)std::raise(number);
}

bool catch_bus_errors() {
  struct sigaction handling{};
  handling.sa_sigaction = on_bus_error;
  // The signal stays unblocked, so a jump need not restore the mask, which takes a system call.
  handling.sa_flags = SA_SIGINFO | SA_NODEFER;
  return ::sigaction(SIGBUS, &handling, &former_handling) == 0;
}

}  // namespace

std::shared_ptr<const char> map_guarded(const sdk::File& file, size_t size) {
  [[maybe_unused]] static const bool catches = catch_bus_errors();
  return sdk::map_file(file, size);
}

bool try_mapped_access(void (*access)(const void*), const void* context) {
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    way_out = nullptr;
    return false;
  }
  way_out = &here;
  access(context);
  way_out = nullptr;
  return true;
}

}  // namespace trainer::data
