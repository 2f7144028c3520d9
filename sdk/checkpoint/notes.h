// Encodes the parts of a state for the messages that workers exchange.
#pragma once

#include <string>

#include <trainer/api/state.h>
#include <trainer/sdk/io/bytes.h>

namespace trainer::sdk {

void put_path(std::string& note, const StatePath& path);
StatePath take_path(ByteReader& note);

void put_slice(std::string& note, const Slice& slice);
Slice take_slice(ByteReader& note);

void put_scalars(std::string& note, const StateScalars& scalars);
StateScalars take_scalars(ByteReader& note);

}  // namespace trainer::sdk
