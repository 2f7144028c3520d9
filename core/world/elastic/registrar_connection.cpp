#include "world/elastic/registrar_connection.h"

#include <format>
#include <thread>

#include <trainer/api/error.h>

#include "observe/events.h"
#include "world/exit_code.h"

namespace trainer::elastic {

std::shared_ptr<RegistrarConnection> RegistrarConnection::open(
    const Address& registrar, double timeout_seconds, const Notice& greeting,
    std::function<void(const Notice&)> hear) {
  const Failure lost{.reason =
                         std::format("lost contact with the first host (node rank 0) at {}: its "
                                     "process has ended, or the network has failed, or this "
                                     "host was given up. Repeat the command to join the run again",
                                     registrar.host)};
  std::optional<Connection> connection = Connection::to(registrar, timeout_seconds);
  if (!connection) {
    throw Error(lost.reason);
  }
  auto line = std::make_shared<RegistrarConnection>(*std::move(connection));
  line->tell(greeting);
  std::thread([line, timeout_seconds, lost, hear = std::move(hear)] {
    line->listen(timeout_seconds, hear);
    hear({.kind = Notice::Kind::over,
          .number = static_cast<int>(ExitCode::failed),
          .text = lost.encode()});
  }).detach();
  return line;
}

void RegistrarConnection::tell(Notice notice) {
  constexpr double seconds_to_send = 1;
  notice.step = step_;
  const std::scoped_lock lock(sending_);
  connection_.send(notice.encode(), seconds_to_send);
}

void RegistrarConnection::listen(double timeout_seconds,
                                 const std::function<void(const Notice&)>& hear) {
  const double period = seconds_between_beats(timeout_seconds);
  Stopwatch since_beat;
  // Silence is counted in heartbeats, not by the clock, so a pause of the whole job is harmless.
  for (double silent_seconds = 0; connection_.is_open() && silent_seconds <= timeout_seconds;) {
    if (const auto bytes = connection_.receive(period - since_beat.seconds())) {
      silent_seconds = 0;
      if (const Notice notice = Notice::decode(*bytes); notice.kind != Notice::Kind::beat) {
        hear(notice);
      }
    }
    if (since_beat.seconds() >= period) {
      since_beat.restart();
      silent_seconds += period;
      tell({});
    }
  }
}

}  // namespace trainer::elastic
