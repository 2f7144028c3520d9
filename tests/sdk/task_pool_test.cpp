#include <atomic>
#include <latch>
#include <mutex>
#include <thread>

#include <trainer/sdk/system/task_pool.h>

#include "storage_testing.h"

namespace trainer::sdk {
namespace {

using namespace testing;

TEST_CASE("as many tasks run at once as there are threads") {
  std::latch all_running(4);
  std::atomic<int> done = 0;
  TaskPool pool(4);
  for (int task = 0; task < 4; ++task) {
    pool.add(1, [&] {
      all_running.arrive_and_wait();
      ++done;
    });
  }
  pool.finish();
  CHECK(done == 4);
}

TEST_CASE("the bytes in flight stay under the cap, unless one task alone is larger") {
  std::mutex mutex;
  size_t in_flight = 0;
  int excesses = 0;
  int done = 0;
  TaskPool pool(8, 100);
  for (size_t task = 0; task < 200; ++task) {
    const size_t bytes = task % 20 == 0 ? 500 : task % 70;
    pool.add(bytes, [&, bytes] {
      std::unique_lock lock(mutex);
      in_flight += bytes;
      excesses += in_flight > std::max<size_t>(100, bytes) ? 1 : 0;
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      lock.lock();
      in_flight -= bytes;
      ++done;
    });
  }
  pool.finish();
  CHECK(excesses == 0);
  CHECK(done == 200);
}

TEST_CASE("a failure ends an endless list of tasks") {
  CHECK(message_of<Damage>([] {
          TaskPool pool(3);
          for (;;) {
            pool.add(1, [] { throw Damage("a bad chunk"); });
          }
        }) == "a bad chunk");
}

}  // namespace
}  // namespace trainer::sdk
