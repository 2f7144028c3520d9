// Which of a published model's files are downloaded.
#pragma once

#include <trainer/api/published_models.h>
#include <trainer/hub/snapshot.h>

namespace trainer::hf {

/// The commit that the name's revision stands for on the Hub.
hub::Snapshot newest_model(const hub::Name& name);

/// Whether it has the files without which the need cannot be met.
bool is_usable(const hub::Snapshot& model, ModelHub::Need need);

/// Downloads what it lacks. A model that is usable stays as it is if the Hub cannot be asked.
void complete(hub::Snapshot& model, ModelHub::Need need);

}  // namespace trainer::hf
