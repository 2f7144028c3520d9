#include "launch/elastic/membership.h"

#include <algorithm>
#include <format>
#include <random>
#include <set>

#include "messages.h"
#include "testing.h"

namespace trainer::elastic {
namespace {

using Kind = Notice::Kind;

struct Scene {
  Scene(int seats, int its_replica_size, const Rules& rules = {})
      : membership(seats, rules), replica_size(its_replica_size), pids(seats) {}

  void start(int seat) {
    membership.arrive(seat, pids[seat] = ++last_pid);
    ready(seat, false);
  }

  void ready(int seat, bool has_state = true, int64_t step = 0) {
    membership.hear(
        seat, {.kind = Kind::ready, .number = replica_size, .step = step, .has_state = has_state});
  }

  void kill(int seat) { membership.lose(seat, pids[seat], std::format("{} died", seat), true); }

  void start_all() {
    for (int seat = 0; seat < std::ssize(pids); ++seat) {
      start(seat);
    }
    orders();
  }

  /// "form 0, form 1"
  std::string orders() {
    std::string text;
    for (const auto& [seat, notice] : membership.take_orders()) {
      doom = notice.formation.final_failure;
      const char* name = notice.kind == Kind::form    ? "form"
                         : notice.kind == Kind::admit ? "admit"
                         : notice.kind == Kind::evict ? "evict"
                                                      : "dissolve";
      text += std::format("{}{} {}", text.empty() ? "" : ", ", name, seat);
    }
    return text;
  }

  Membership membership;
  int replica_size;
  std::vector<int> pids;
  int last_pid = 100;
  /// As the latest order tells it.
  std::string doom;
};

TEST_CASE("the first generation waits for all, and for a late host no longer than the timeout") {
  Scene scene(3, 1);
  scene.start(0);
  scene.start(2);
  scene.membership.pass(29);
  CHECK(scene.orders() == "");
  scene.membership.pass(1);
  CHECK(scene.orders() == "form 0, form 2");
  scene.start(1);
  CHECK(scene.orders() == "admit 0, admit 2");
  scene.ready(0);
  scene.ready(2);
  CHECK(scene.orders() == "form 0, form 1, form 2");
}

TEST_CASE("a replica goes and comes whole") {
  Scene scene(4, 2);
  scene.start_all();
  scene.kill(1);
  CHECK(scene.orders() == "dissolve 0, dissolve 2, dissolve 3");
  for (const int seat : {0, 2, 3}) {
    scene.ready(seat);
  }
  CHECK(scene.orders() == "form 2, form 3");
  scene.kill(0);
  scene.start(1);
  CHECK(scene.orders() == "");
  scene.start(0);
  CHECK(scene.orders() == "admit 2, admit 3");
}

TEST_CASE("with no whole replica left, it waits for those who may hold the other shards") {
  Scene scene(4, 2);
  scene.start_all();
  scene.kill(0);
  scene.kill(3);
  scene.ready(1);
  scene.ready(2);
  scene.orders();
  scene.start(0);
  CHECK(scene.orders() == "");
  scene.start(3);
  CHECK(scene.orders() == "form 0, form 1, form 2, form 3");
}

TEST_CASE("P1 too few replicas end the run, after a wait") {
  Scene scene(2, 1, {.min_replicas = 2});
  scene.start_all();
  scene.kill(1);
  scene.ready(0);
  scene.orders();
  scene.membership.pass(599);
  CHECK(scene.orders() == "");
  SUBCASE("and one try at saving") {
    scene.membership.pass(1);
    CHECK(scene.orders() == "form 0");
    CHECK(scene.doom.starts_with("1 died, and the run has had 1 whole replica"));
    CHECK(scene.membership.failure() == "");
    scene.ready(0);
    CHECK(scene.membership.failure() == scene.doom);
  }
  SUBCASE("which a request to stop cuts short") {
    scene.membership.hear(0, {.kind = Kind::stopping});
    scene.membership.pass(0);
    CHECK(scene.orders() == "form 0");
    CHECK(scene.doom == "");
  }
}

TEST_CASE("replacements that never join cost a training run nothing") {
  Scene scene(2, 1, {.max_failures = 2});
  scene.start_all();
  scene.kill(1);
  scene.ready(0);
  scene.orders();
  for (int pid = 200; pid < 210; ++pid) {
    scene.membership.arrive(1, pid);
    scene.membership.lose(1, pid, "it cannot start", true);
  }
  scene.start(1);
  CHECK(scene.orders() == "admit 0");
}

TEST_CASE("an error in setting up is tried again after a pause, and named in the end") {
  Scene scene(2, 1, {.max_retries = 1});
  scene.start_all();
  scene.kill(1);
  scene.ready(0);
  for (const double pause : {1, 2}) {
    scene.orders();
    scene.membership.hear(0, {.kind = Kind::ready, .has_state = true, .text = "no such file"});
    scene.membership.pass(pause - 0.5);
    CHECK(scene.orders() == "");
    scene.membership.pass(0.5);
  }
  scene.orders();
  testing::check_mentions(scene.doom, {"1 died", "The last: no such file"});
}

TEST_CASE("a worker that beats but never leaves its broken generation is evicted") {
  Scene scene(3, 1);
  scene.start_all();
  scene.kill(1);
  scene.ready(0);
  scene.orders();
  scene.membership.pass(600);
  CHECK(scene.orders() == "evict 2, form 0");
}

TEST_CASE("P3 retries count only while no step is gained, and failures always") {
  Scene scene(2, 1, {.min_replicas = 2, .max_failures = 7, .max_retries = 1});
  scene.start_all();
  const auto fail_at = [&](int64_t step, int seat) {
    scene.kill(seat);
    scene.ready(1 - seat, true, step);
    scene.start(seat);
    scene.orders();
    return scene.doom;
  };
  for (const int64_t step : {5, 5, 6, 6}) {
    REQUIRE(fail_at(step, 0) == "");
  }
  SUBCASE("stuck") {
    CHECK(fail_at(6, 1).starts_with("0 died. Since then the run has failed 2 more"));
  }
  SUBCASE("going on") {
    CHECK(fail_at(7, 1) + fail_at(8, 1) == "");
    CHECK(fail_at(9, 1).starts_with("1 died. That is failure 7, which reaches elastic.max_fail"));
  }
}

TEST_CASE(
    "whatever happens, a generation forms only of whole replicas, once all have left the last") {
  std::mt19937 dice(3);  // NOLINT(cert-msc*,bugprone-random-generator-seed)
  Scene scene(6, 2, {.max_failures = 1'000'000, .max_retries = 1'000'000});
  std::set<int> alive;
  std::set<int> in;
  std::set<int> told_to_leave;
  int64_t generation = 0;
  for (int round = 0; round < 20'000; ++round) {
    const int seat = static_cast<int>(dice() % 6);
    if (alive.insert(seat).second) {
      scene.start(seat);
    } else if (dice() % 8 == 0) {
      alive.erase(seat);
      in.erase(seat);
      told_to_leave.erase(seat);
      scene.kill(seat);
    } else if (told_to_leave.erase(seat) > 0) {
      in.erase(seat);
      scene.ready(seat);
    }
    for (const auto& [to, notice] : scene.membership.take_orders()) {
      if (notice.kind != Kind::form) {
        REQUIRE(in.contains(to));
        told_to_leave.insert(to);
        continue;
      }
      REQUIRE(
          (std::exchange(generation, notice.formation.generation) == notice.formation.generation ||
           in.empty()));
      REQUIRE(alive.contains(to));
      REQUIRE(std::ranges::count(notice.formation.seats, to + 1 - (2 * (to % 2))) == 1);
      in.insert(to);
    }
  }
  CHECK(generation > 500);
}

}  // namespace
}  // namespace trainer::elastic
