// Parts of a state, as workers tell each other of them.
#pragma once

#include <string>

#include <trainer/api/state.h>
#include <trainer/sdk/io/bytes.h>

namespace trainer::sdk {

TRAINER_API void put_path(std::string& note, const StatePath& path);
TRAINER_API StatePath take_path(ByteReader& note);

TRAINER_API void put_slice(std::string& note, const Slice& slice);
TRAINER_API Slice take_slice(ByteReader& note);

TRAINER_API void put_scalars(std::string& note, const StateScalars& scalars);
TRAINER_API StateScalars take_scalars(ByteReader& note);

}  // namespace trainer::sdk
