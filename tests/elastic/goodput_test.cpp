#include "observe/goodput.h"

#include <format>

#include "testing.h"

namespace trainer {
namespace {

struct Fixture {
  void add(std::string_view name, int64_t step, double time, std::string_view more = "") {
    goodput.take(Event::parse(std::format(R"({{"event":"{}","step":{},"time":{}{}}})", name, step,
                                          time, more))
                     .value());
    now = time;
  }

  void steps(int64_t first, std::initializer_list<double> ends) {
    for (const double end : ends) {
      add("step", first++, end, std::format(R"(,"seconds":{})", end - now));
    }
  }

  std::string seconds() const {
    std::string text;
    for (size_t use = 0; use < Goodput::names.size(); ++use) {
      if (const double seconds = goodput.seconds().at(use); seconds != 0) {
        text += std::format("{}{} {}", text.empty() ? "" : ", ", Goodput::names.at(use), seconds);
      }
    }
    return text;
  }

  Goodput goodput;
  double now = 0;
};

TEST_CASE_FIXTURE(Fixture, "the worked example of MaxText's goodput library") {
  add("start", 0, 5, R"(,"began":0)");
  steps(1, {11, 13, 15, 17, 19});
  add("start", 3, 35, R"(,"began":30)");
  steps(4, {40, 42, 44, 46});
  add("done", 7, 46);
  CHECK(seconds() == "productive 14, startup 17, lost_progress 4, recovery 11");
  Event done("done", 7);
  goodput.describe_in(done);
  CHECK(done["goodput"].real() == doctest::Approx(0.3043).epsilon(1e-3));
}

TEST_CASE_FIXTURE(Fixture, "each kind of event ends a stretch of its own category") {
  add("start", 10, 4, R"(,"began":0)");
  add("restore", 10, 4, R"(,"seconds":3)");
  add("step", 11, 10, R"(,"seconds":6,"data_seconds":1,"stall_seconds":3)");
  add("eval", 11, 15);
  add("save", 11, 16);
  add("checkpoint", 11, 17);
  add("membership", 11, 23);
  steps(12, {28, 30});
  add("done", 13, 32);
  CHECK(seconds() ==
        "productive 6, startup 1, data 1, save 6, restore 3, recovery 10, evaluation 5");
}

TEST_CASE_FIXTURE(Fixture, "the time until a finished run is lengthened is not counted") {
  add("start", 0, 1, R"(,"began":0)");
  steps(1, {2});
  add("done", 1, 2, R"(,"reason":"finished")");
  add("start", 1, 1001, R"(,"began":1000)");
  steps(2, {1002, 900});  // From a host whose clock is behind.
  CHECK(seconds() == "productive 1, startup 3");
}

TEST_CASE("lines that are no events are passed over") {
  const testing::ScratchFolder scratch;
  const auto file = scratch.write("metrics.jsonl", R"({"event":"start","step":0,"time":2,"began":0}
[1]
{"event":7}
{"event":"step","step":1,"time":"soon"}
{"event":"step","st)");
  CHECK(Goodput::of_run(file).seconds() == Goodput::Seconds{0, 2});
}

}  // namespace
}  // namespace trainer
