// Adapts the run's store to c10d's interface, for Gloo and NCCL.
#pragma once

#include <c10/util/intrusive_ptr.h>

#include "net/store.h"

namespace c10d {
class Store;
}

namespace trainer {

/// Several threads may share the result.
c10::intrusive_ptr<c10d::Store> as_c10d_store(Store store);

/// c10d logs each broken connection with a stack trace, which would bury the cause.
void silence_c10d();

}  // namespace trainer
