#include "foreign/pickle.h"

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <map>

#include "contents.h"

namespace trainer::mdl::foreign {
namespace {

using Type = Pickled::Type;

/// A tensor takes about 30 opcodes.
constexpr size_t most_opcodes = 4'000'000;
constexpr size_t longest_name = 200;

/// The opcodes have the names that Python's pickletools gives them.
enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  short_binunicode = 0x8c,
  empty_set = 0x8f,
  additems = 0x90,
  frozenset = 0x91,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

class Machine {
 public:
  Machine(std::string_view bytes, std::string_view where, std::deque<Pickled>& objects)
      : bytes_(bytes, where), objects_(&objects) {}

  const Pickled* run() {
    for (size_t count = 0; count < most_opcodes; ++count) {
      const auto opcode = static_cast<Opcode>(bytes_.fixed<uint8_t>());
      if (opcode == Opcode::stop) {
        return pop();
      }
      if (!push_value(opcode) && !combine(opcode) && !keep_track(opcode)) {
        unsupported(bytes_.where(),
                    std::format("the pickle opcode {:#04x}{}", static_cast<int>(opcode),
                                last_name_.empty() ? "" : " after naming " + last_name_));
      }
    }
    fail(std::format("has more than {} opcodes", most_opcodes));
  }

 private:
  [[noreturn]] void fail(const std::string& what) const {
    sdk::damaged(bytes_.where(), "its pickle " + what);
  }

  Pickled& push(Pickled object) {
    return *stack_.emplace_back(&objects_->emplace_back(std::move(object)));
  }

  /// Pops all items from that position to the top of the stack.
  std::vector<const Pickled*> pop_from(size_t place) {
    if (place > stack_.size() || (!marks_.empty() && place < marks_.back())) {
      fail("takes more from its stack than it has put there");
    }
    std::vector<const Pickled*> items(stack_.begin() + static_cast<ptrdiff_t>(place), stack_.end());
    stack_.resize(place);
    return items;
  }

  std::vector<const Pickled*> pop(size_t count) { return pop_from(stack_.size() - count); }
  const Pickled* pop() { return pop(1).front(); }

  std::vector<const Pickled*> pop_to_mark() {
    if (marks_.empty()) {
      fail("lacks a mark");
    }
    std::vector<const Pickled*> items = pop_from(marks_.back());
    marks_.pop_back();
    return items;
  }

  Pickled& top() {
    if (stack_.empty()) {
      fail("uses an empty stack");
    }
    return *stack_.back();
  }

  void extend(Type type, const std::vector<const Pickled*>& items) {
    Pickled& target = top();
    if ((target.type != type && target.type != Type::call) ||
        (type == Type::dict && items.size() % 2 != 0)) {
      fail("adds items to what cannot take them");
    }
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  std::string_view line() {
    const std::string_view text = bytes_.take(bytes_.rest().find('\n'));
    bytes_.take(1);
    return text;
  }

  void push_global(std::string_view module, std::string_view name) {
    last_name_ = std::format("{}.{}", module.substr(0, longest_name), name.substr(0, longest_name));
    push({.type = Type::global, .value = last_name_});
  }

  void push_long(std::string_view digits) {
    if (digits.size() > sizeof(int64_t)) {
      push({.type = Type::opaque});
      return;
    }
    std::array<char, sizeof(int64_t)> word{};
    word.fill(!digits.empty() && static_cast<int8_t>(digits.back()) < 0 ? '\xff' : '\0');
    std::ranges::copy(digits, word.begin());
    push({.value = std::bit_cast<int64_t>(word)});
  }

  std::string_view short_text() { return bytes_.take(bytes_.fixed<uint8_t>()); }
  std::string_view long_text() { return bytes_.take(bytes_.fixed<uint32_t>()); }

  // Each of the next three returns whether the opcode is one of its own.

  bool push_value(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case none:
        push({});
        break;
      case newtrue:
      case newfalse:
        push({.value = opcode == newtrue});
        break;
      case binint1:
        push({.value = bytes_.fixed<uint8_t>()});
        break;
      case binint2:
        push({.value = bytes_.fixed<uint16_t>()});
        break;
      case binint:
        push_long(bytes_.take(4));
        break;
      case long1:
        push_long(short_text());
        break;
      case binfloat:
        push({.value = std::bit_cast<double>(bytes_.big_endian(8))});
        break;
      case short_binstring:
      case short_binunicode:
        push({.value = short_text()});
        break;
      case binstring:
      case binunicode:
        push({.value = long_text()});
        break;
      case short_binbytes:
      case binbytes:
        opcode == binbytes ? long_text() : short_text();
        push({.type = Type::opaque});
        break;
      case empty_tuple:
        push({.type = Type::tuple});
        break;
      case empty_set:
      case empty_list:
        push({.type = Type::list});
        break;
      case empty_dict:
        push({.type = Type::dict});
        break;
      case global: {
        const std::string_view module = line();
        push_global(module, line());
        break;
      }
      default:
        return false;
    }
    return true;
  }

  bool combine(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case tuple1:
        push({.type = Type::tuple, .items = pop(1)});
        break;
      case tuple2:
        push({.type = Type::tuple, .items = pop(2)});
        break;
      case tuple3:
        push({.type = Type::tuple, .items = pop(3)});
        break;
      case tuple:
        push({.type = Type::tuple, .items = pop_to_mark()});
        break;
      case frozenset:
        push({.type = Type::list, .items = pop_to_mark()});
        break;
      case append:
        extend(Type::list, pop(1));
        break;
      case additems:
      case appends:
        extend(Type::list, pop_to_mark());
        break;
      case setitem:
        extend(Type::dict, pop(2));
        break;
      case setitems:
        extend(Type::dict, pop_to_mark());
        break;
      case binpersid:
        push({.type = Type::persistent, .arguments = pop()});
        break;
      case newobj:
      case reduce: {
        const std::vector parts = pop(2);
        push({.type = Type::call, .callee = parts[0], .arguments = parts[1]});
        break;
      }
      case build: {
        const Pickled* state = pop();
        top().state = state;
        break;
      }
      case stack_global: {
        const std::vector parts = pop(2);
        if (!parts[0]->value.holds<std::string>() || !parts[1]->value.holds<std::string>()) {
          fail("has a name that is not text");
        }
        push_global(parts[0]->value.string(), parts[1]->value.string());
        break;
      }
      default:
        return false;
    }
    return true;
  }

  void recall(uint32_t slot) {
    const auto found = memo_.find(slot);
    if (found == memo_.end()) {
      fail("recalls an object that it never stored");
    }
    stack_.push_back(found->second);
  }

  bool keep_track(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case proto:
        bytes_.take(1);
        break;
      case frame:
        bytes_.take(8);
        break;
      case mark:
        marks_.push_back(stack_.size());
        break;
      case memoize:
        memo_[memo_.size()] = &top();
        break;
      case binput:
        memo_[bytes_.fixed<uint8_t>()] = &top();
        break;
      case long_binput:
        memo_[bytes_.fixed<uint32_t>()] = &top();
        break;
      case binget:
        recall(bytes_.fixed<uint8_t>());
        break;
      case long_binget:
        recall(bytes_.fixed<uint32_t>());
        break;
      default:
        return false;
    }
    return true;
  }

  sdk::ByteReader bytes_;
  std::deque<Pickled>* objects_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, Pickled*> memo_;
  std::string last_name_;
};

}  // namespace

std::string_view Pickled::name() const {
  const Pickled& named = type == Type::call ? *callee : *this;
  return named.type == Type::global ? named.value.string() : std::string_view();
}

const Pickled* Pickled::argument(size_t index) const {
  return arguments != nullptr && index < arguments->items.size() ? arguments->items[index]
                                                                 : nullptr;
}

const Pickled* Pickled::item_named(std::string_view key) const {
  for (size_t index = 0; type == Type::dict && index < items.size(); index += 2) {
    if (items[index]->value == Value(key)) {
      return items[index + 1];
    }
  }
  return nullptr;
}

std::string Pickled::describe() const {
  if (name().empty()) {
    return "a pickled object";
  }
  return std::format("a {} {}", type == Type::call ? "call of" : "reference to", name());
}

Pickle::Pickle(std::string_view bytes, std::string_view where)
    : root_(Machine(bytes, where, objects_).run()) {}

}  // namespace trainer::mdl::foreign
