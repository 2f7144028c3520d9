// The collectives on a channel. These groups take only flat tensors, whose sizes fit together.
#pragma once

#include <memory>
#include <string>

#include <trainer/api/tensor/collectives.h>

#include "world/channel.h"

namespace trainer {

/// Makes a group on a channel that a backend's own Collectives have connected.
std::unique_ptr<Group> device_group(Channel& channel);

/// Listens at `address` or where GLOO_SOCKET_IFNAME says, and returns once all members are
/// connected.
c10::intrusive_ptr<c10d::Backend> connect_gloo(const GroupSetup& setup, const std::string& address);
/// Takes tensors on any device, through the host's memory.
std::unique_ptr<Group> gloo_group(Channel& channel);

}  // namespace trainer
