#include "memory_pool.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include <trainer/api/error.h>

#include "testing.h"

namespace trainer::cpu {
namespace {

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

}  // namespace

TEST_CASE("blocks of the pool are aligned and never overlap") {
  std::mt19937 random(0);
  std::vector<Buffer> live(40);
  for (int round = 0; round < 3000; ++round) {
    const size_t slot = random() % live.size();
    live[slot] = Buffer(1 + (random() % (size_t{1} << (random() % 28))));
    const char* const start = live[slot].as<char>();
    REQUIRE(reinterpret_cast<uintptr_t>(start) % 64 == 0);
    REQUIRE(std::ranges::count_if(live, [&](const Buffer& other) {
              return other.as<char>() < start + live[slot].bytes() &&
                     start < other.as<char>() + other.bytes();
            }) == 1);
    live[slot].as<char>()[live[slot].bytes() - 1] = 1;
  }
}

TEST_CASE("a repeated step takes no new pages from the system") {
  const auto step = [] {
    std::vector<Buffer> live;
    for (const size_t megabytes : {3, 70, 1, 20, 20, 20, 9}) {
      live.emplace_back(megabytes << 20U);
      std::memset(live.back().as<char>(), 1, live.back().bytes());
    }
  };
  step();
  step();
  const int64_t before = page_faults();
  step();
  CHECK(page_faults() - before < 10);
}

TEST_CASE("a request that the system refuses names the remedy") {
  CHECK_THROWS_WITH_AS(Buffer(size_t{1} << 60U), doctest::Contains("micro_batch_size"), Error);
}

}  // namespace trainer::cpu
