#include <trainer/sdk/checkpoint/notes.h>

#include <bit>
#include <cstdint>

namespace trainer::sdk {
namespace {

void put_scalar(std::string& note, const Value& value) {
  if (value.holds<bool>()) {
    note += value.boolean() ? 't' : 'f';
  } else if (value.holds<int64_t>()) {
    put_fixed(note += 'i', static_cast<uint64_t>(value.integer()));
  } else if (value.holds<double>()) {
    put_fixed(note += 'r', std::bit_cast<uint64_t>(value.real()));
  } else {
    put_text(note += 's', value.string());
  }
}

Value take_scalar(ByteReader& note, char type) {
  return type == 'i'   ? Value(note.fixed<uint64_t>())
         : type == 'r' ? Value(std::bit_cast<double>(note.fixed<uint64_t>()))
         : type == 's' ? Value(note.text())
                       : Value(type == 't');
}

}  // namespace

void put_path(std::string& note, const StatePath& path) {
  put_varint(note, path.size());
  for (const std::string& key : path) {
    put_text(note, key);
  }
}

StatePath take_path(ByteReader& note) {
  StatePath path;
  for (uint64_t keys = note.varint(); keys > 0; --keys) {
    path.emplace_back(note.text());
  }
  return path;
}

void put_slice(std::string& note, const Slice& slice) {
  put_numbers(note, slice.start);
  put_numbers(note, slice.extent);
}

Slice take_slice(ByteReader& note) {
  return {.start = note.numbers(), .extent = note.numbers()};
}

void put_scalars(std::string& note, const StateScalars& scalars) {
  put_varint(note, scalars.size());
  for (const auto& [path, value] : scalars) {
    put_path(note, path);
    if (!value.holds<Value::List>()) {
      put_scalar(note, value);
      continue;
    }
    put_varint(note += 'l', value.list().size());
    for (const Value& item : value.list()) {
      put_scalar(note, item);
    }
  }
}

StateScalars take_scalars(ByteReader& note) {
  StateScalars scalars;
  for (uint64_t count = note.varint(); count > 0; --count) {
    Value& value = scalars[take_path(note)];
    if (const char type = note.take(1).front(); type != 'l') {
      value = take_scalar(note, type);
      continue;
    }
    Value::List items;
    for (uint64_t left = note.varint(); left > 0; --left) {
      items.push_back(take_scalar(note, note.take(1).front()));
    }
    value = std::move(items);
  }
  return scalars;
}

}  // namespace trainer::sdk
