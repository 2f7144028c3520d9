#include "net/store.h"

#include <cstdlib>
#include <string>

#include "net/store_server.h"
#include "testing.h"

namespace trainer::testing {
namespace {

/// Runs each case on both kinds of socket.
class ServedStore {
 public:
  ServedStore() {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): it is read once, before any store has a thread.
    setenv("TRAINER_SECRET", "a secret of more than 32 characters", /*replace=*/0);
    SUBCASE("on one host") {
      address_ = serve_store({private_host, 0});
    }
    SUBCASE("between hosts") {
      address_ = serve_store({loopback, 0});
    }
  }

  Store connect(const std::string& prefix = "run") const { return {address_, prefix}; }

 private:
  Address address_;
};

TEST_CASE_FIXTURE(ServedStore, "a store's keys are shared within their prefix") {
  Store store = connect();
  CHECK(store.add("count", 2) == 2);
  CHECK(store.clone().add("count", -5) == -3);
  CHECK(connect("other").peek("count").empty());
  CHECK(store.replace("cause", "", "first") == "first");
  CHECK(store.replace("cause", "", "second") == "first");
  CHECK(store.replace("absent", "something", "else").empty());
  CHECK_FALSE(store.has("absent"));
  CHECK(store.erase("cause"));
  CHECK(store.count() == 1);
}

TEST_CASE_FIXTURE(ServedStore, "a waiter that does not read its answer holds up nobody") {
  Store frozen = connect();
  CHECK_FALSE(frozen.get_within("notes", 0));

  // More than the sockets' buffers take.
  const std::string notes(size_t{20} << 20U, 'n');
  Store store = connect();
  store.append("notes", notes);
  store.append("notes", "and more");
  const bool is_whole = store.get("notes") == notes + "and more";
  CHECK(is_whole);

  // The late answer is not taken for that to its next request.
  CHECK(frozen.add("count", 7) == 7);
}

}  // namespace
}  // namespace trainer::testing
