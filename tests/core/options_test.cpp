#include <cmath>
#include <limits>
#include <stdexcept>

#include <trainer/api/error.h>
#include <trainer/api/options.h>

#include "messages.h"
#include "testing.h"

namespace trainer::testing {
namespace {

using enum OptionType;
using List = Value::List;

TEST_CASE("a value is brought to the option's type only where nothing is lost") {
  Options options("section");
  const Option& count = options.declare("count", integer, "");
  CHECK(count.canonical(1e3) == Value(1000));
  CHECK_FALSE(count.canonical(1.5));
  CHECK_FALSE(count.canonical(1e17));
  CHECK_FALSE(count.canonical(true));
  CHECK_FALSE(count.canonical("3"));

  const Option& rate = options.declare("rate", real, "");
  CHECK(rate.canonical(1) == Value(1.0));
  CHECK_FALSE(rate.canonical(std::nan("")));
  CHECK_FALSE(rate.canonical(std::numeric_limits<double>::infinity()));

  const Option& file = options.declare("file", path, "");
  CHECK_FALSE(file.canonical(""));
  CHECK_FALSE(file.canonical(std::string("a\0b", 3)));
  CHECK_FALSE(options.declare("flag", boolean, "").canonical(1));
}

TEST_CASE("bounds include or exclude their ends as declared") {
  Options options("section");
  const Option& closed = options.declare("closed", real, "").at_least(0).at_most(1);
  const Option& open = options.declare("open", real, "").above(0).below(1);
  for (const double end : {0.0, 1.0}) {
    CHECK(closed.canonical(end));
    CHECK_FALSE(open.canonical(end));
  }
  CHECK(open.canonical(0.5));
  CHECK_FALSE(closed.canonical(-1e-300));
  CHECK_FALSE(closed.canonical(1.000001));
  CHECK(closed.describe_values() == "a number of at least 0 and at most 1");
  CHECK(open.describe_values() == "a number above 0 and below 1");
}

TEST_CASE("words are accepted in any case, beside the type or as a choice") {
  Options options("section");
  const Option& threads = options.declare("threads", integer, "").words({"auto"}).at_least(1);
  CHECK(threads.canonical("AUTO") == Value("auto"));
  CHECK(threads.canonical(2) == Value(2));
  CHECK_FALSE(threads.canonical("automatic"));
  CHECK(threads.describe_values() == "an integer of at least 1, or auto");

  const Option& signals = options.declare("signals", choice, "").words({"TERM", "INT"}).list();
  CHECK(signals.canonical("term") == Value(List{"TERM"}));
  CHECK(signals.canonical(List{}) == Value(List{}));
  CHECK_FALSE(signals.canonical(List{"TERM", "KILL"}));
}

TEST_CASE("a list has its declared size, and every item is checked") {
  Options options("section");
  const Option& betas = options.declare("betas", real, "").list(2).below(1);
  CHECK(betas.canonical(List{0, 0.5}) == Value(List{0.0, 0.5}));
  CHECK_FALSE(betas.canonical(0.5));
  CHECK_FALSE(betas.canonical(List{0.1, 0.2, 0.3}));
  CHECK_FALSE(betas.canonical(List{0.5, 1}));
  CHECK_FALSE(betas.canonical(List{0.5, List(1, 0.5)}));
}

TEST_CASE("resolve fills in what is open, and never replaces the user's value") {
  Options options("run");
  options.declare("threads", integer, "").words({"auto"}).by_default("auto").at_least(1);
  options.declare("steps", integer, "");
  options.declare("seed", integer, "").by_default(7);
  CHECK_FALSE(options.has("steps"));
  CHECK_THROWS_AS(options.integer("steps"), Error);
  check_mentions(refusal_of([&] { options.resolve("threads", 0); }), {"run.threads = 0"});
  CHECK(options.resolve("threads", 4) == Value(4));
  CHECK(options.resolve("threads", 8) == Value(4));
  CHECK_FALSE(options.was_set("threads"));
  CHECK(options.resolve("seed", 1) == Value(7));
  options.set("steps", 10, "a.toml:1");
  CHECK(options.resolve("steps", 20) == Value(10));
  CHECK(options.was_set("steps"));
}

TEST_CASE("a refusal names the option, its value and its origin, and keeps the old value") {
  Options options("run");
  options.declare("steps", integer, "").by_default(5).at_least(1);
  CHECK(refusal_of([&] { options.set("steps", 0, "a.toml:3"); }) ==
        "run.steps = 0 (a.toml:3): expected an integer of at least 1");
  CHECK(refusal_of([&] { options.refuse("steps", "too few"); }) ==
        "run.steps = 5 (the default): too few");
}

TEST_CASE("a component's own slips are logic errors") {
  Options options("run");
  options.declare("steps", integer, "");
  CHECK_THROWS_AS(options.declare("steps", real, ""), std::logic_error);
  CHECK_THROWS_AS(options.has("stpes"), std::logic_error);
}

}  // namespace
}  // namespace trainer::testing
