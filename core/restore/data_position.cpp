#include "restore/data_position.h"

#include <trainer/api/data.h>

#include "config/setting_filter.h"
#include "config/settings.h"
#include "state/run_state.h"

namespace trainer {

void continue_data(const Assembly& assembly, const StateScalars& scalars) {
  auto* continuation = assembly.data().as<DataContinuation>();
  if (continuation == nullptr) {
    return;
  }
  // Another program's checkpoint has only some of these.
  RunRecord record;
  for (const char* root : {"data", "run"}) {
    read_into(record, root, scalars, "the checkpoint");
  }
  DataPosition position{.next_row = record.progress.next_row,
                        .fingerprint = record.data_fingerprint};
  for (const Setting& setting :
       settings_under(parse_settings(record.config, "the checkpoint's options", {}), {"data."})) {
    position.options[setting.key] = setting.value;
  }
  continuation->continue_from(position);
}

void restore_data_source(const Assembly& assembly, const StateScalars& scalars) {
  StatefulComponents components = assembly.stateful_components();
  std::erase_if(components, [](const auto& one) { return one.first.front() != "data"; });
  restore_components(components, scalars);
  continue_data(assembly, scalars);
}

}  // namespace trainer
