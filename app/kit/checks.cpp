#include "kit/checks.h"

namespace trainer::kit {
namespace {

Checks interface_checks(Kind kind) {
  switch (kind) {
    case Kind::backend:
      return backend_checks();
    case Kind::scheduler:
      return scheduler_checks();
    case Kind::checkpointer:
      return checkpointer_checks();
    case Kind::model:
      return model_checks();
    case Kind::data:
      return data_checks();
    case Kind::optimizer:
    case Kind::transform:
    case Kind::objective:
      break;
  }
  return {};  // These show all that they do in a run.
}

}  // namespace

Checks checks_of(Kind kind) {
  Checks all = option_checks();
  for (const Checks& more : {interface_checks(kind), run_checks(kind)}) {
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

}  // namespace trainer::kit
