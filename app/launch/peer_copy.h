// Copies checkpoints, as files or folders of any format, to another host.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "net/sockets.h"

namespace trainer {

struct Peer {
  Address address;
  /// The password that the peer expects as the first message.
  std::string word;
};

/// Sends and then removes each entry of the folder but hidden ones, even if sending throws. Returns
/// whether there was one. `find_peer` gives nothing while the peer is not there.
bool send_copies(const std::filesystem::path& outgoing,
                 const std::function<std::optional<Peer>()>& find_peer);

/// Each copy appears whole or not at all, and the last two to arrive stay. The folder's parent must
/// exist.
[[noreturn]] void receive_copies(const Listener& listener, const std::string& word,
                                 const std::filesystem::path& incoming);

}  // namespace trainer
