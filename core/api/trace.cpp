#include <trainer/api/trace.h>

#include <atomic>

namespace trainer {
namespace {

std::atomic<Tracer*>& active_tracer() {
  static std::atomic<Tracer*> tracer;
  return tracer;
}

}  // namespace

Tracer* Tracer::active() {
  return active_tracer();
}

void Tracer::activate(Tracer* tracer) {
  active_tracer() = tracer;
}

}  // namespace trainer
