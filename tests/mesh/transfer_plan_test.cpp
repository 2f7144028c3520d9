#include "restore/transfer_plan.h"

#include <map>

#include <trainer/sdk/checkpoint/box.h>

#include "dice.h"
#include "testing.h"

namespace trainer::testing {
namespace {

TEST_CASE("each needed element is sent once by a worker that has it, unless none has") {
  const Shape shape{5, 4};
  Dice dice(31);
  int unmet = 0;
  constexpr int rounds = 300;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    const std::vector<Holding> needs{{0, {"w"}, {{1, 1}, {1 + dice.below(4), 1 + dice.below(3)}}}};
    std::vector<Holding> offers{{9, {"other"}, Slice::whole(shape)}};
    for (int rank = 1; rank < 9; ++rank) {
      offers.push_back({rank, {"w"}, dice.slice_of(shape), rank % 2 == 0});
    }
    const TransferPlan plan = plan_transfers(needs, offers);
    const auto is_offered = [&](const Shape& point) {
      return std::any_of(offers.begin() + 1, offers.end(),
                         [&](const Holding& offer) { return sdk::contains(offer.box, point); });
    };
    if (plan.unmet) {
      CHECK(sdk::contains(needs[0].box, plan.unmet->box.start));
      CHECK_FALSE(is_offered(plan.unmet->box.start));
      ++unmet;
      continue;
    }
    std::map<Shape, int> times;
    for (const Transfer& transfer : plan.transfers) {
      CHECK(sdk::overlap(transfer.box, transfer.offer->box) == transfer.box);
      CHECK(transfer.offer->path == StatePath{"w"});
      sdk::for_each_point(transfer.box, [&](const Shape& point) { ++times[point]; });
    }
    std::map<Shape, int> once;
    sdk::for_each_point(needs[0].box, [&](const Shape& point) { once[point] = 1; });
    CHECK(times == once);
  }
  CHECK(unmet > 0);
  CHECK(unmet < rounds);
}

TEST_CASE("a worker's own checkpoint comes first, and the holders share the rest") {
  const Slice all = Slice::whole({8});
  const std::vector<Holding> needs{{0, {"w"}, all}, {1, {"w"}, all}, {2, {"w"}, all}};
  const std::vector<Holding> offers{
      {0, {"w"}, all, false}, {3, {"w"}, all, true}, {4, {"w"}, all, true}};
  std::vector<int> senders;
  for (const Transfer& transfer : plan_transfers(needs, offers).transfers) {
    senders.push_back(transfer.offer->rank);
  }
  CHECK(senders == std::vector{0, 3, 4});
}

}  // namespace
}  // namespace trainer::testing
