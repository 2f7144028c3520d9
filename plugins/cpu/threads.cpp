#include "threads.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

#include <omp.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "memory_pool.h"

namespace trainer::cpu {
namespace {

// A denormal operand costs over a hundred cycles, and decaying moments and small probabilities
// end up as such.
class FlushDenormals {
#ifdef __x86_64__
 public:
  FlushDenormals() { _mm_setcsr(before_ | flush_results | flush_operands); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { _mm_setcsr(before_); }

 private:
  static constexpr unsigned flush_results = 0x8000;
  static constexpr unsigned flush_operands = 0x40;
  unsigned before_ = _mm_getcsr();
#endif
};

struct alignas(64) Share {
  std::atomic<int64_t> taken = 0;
};

// Looking at every share would cost a cache miss for each thread of the team.
constexpr int64_t shares_visited = 4;

}  // namespace

int thread_count() {
  return omp_get_max_threads();
}

int thread_index() {
  return omp_get_thread_num();
}

void run_tasks(int64_t count, void (*task)(const void*, int64_t), const void* context) {
  if (count <= 1 || thread_count() == 1) {
    [[maybe_unused]] const FlushDenormals flush;
    for (int64_t index = 0; index < count; ++index) {
      task(context, index);
    }
    return;
  }
  std::vector<Share> shares(thread_count());
  std::exception_ptr failure;
#pragma omp parallel
  try {
    [[maybe_unused]] const FlushDenormals flush;
    const int64_t team = omp_get_num_threads();
    for (int64_t visit = 0; visit < std::min(team, shares_visited); ++visit) {
      const int64_t owner = (omp_get_thread_num() + visit) % team;
      const int64_t first = count * owner / team;
      const int64_t end = count * (owner + 1) / team;
      for (int64_t index = 0; (index = first + shares[owner].taken++) < end;) {
        task(context, index);
      }
    }
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

float* thread_scratch(size_t floats) {
  thread_local Buffer scratch;
  if (scratch.bytes() < floats * sizeof(float)) {
    scratch = Buffer(floats * sizeof(float));
  }
  return scratch.as<float>();
}

}  // namespace trainer::cpu
