#include "inspect/non_finite.h"

#include <format>
#include <map>
#include <set>
#include <tuple>

#include <trainer/sdk/io/bytes.h>
#include <trainer/sdk/io/spelling.h>

#include "inspect/taps.h"

namespace trainer {
namespace {

/// The forward pass comes first, and then the backward pass through the stages in reverse.
using Moment = std::tuple<bool, int64_t, int64_t>;

struct Fault {
  std::string name;
  std::set<int64_t> sequences;
};

std::string describe_fault(const Fault& fault) {
  constexpr size_t most_listed = 5;
  const size_t dot = fault.name.rfind('.');
  std::string text = std::format("the {} of {}",
                                 fault.name.ends_with(".fwd") ? "output" : "gradient of the output",
                                 fault.name.substr(0, dot));
  std::vector<std::string> listed;
  for (auto next = fault.sequences.begin();
       next != fault.sequences.end() && listed.size() < most_listed; ++next) {
    listed.push_back(std::to_string(*next));
  }
  if (!listed.empty()) {
    text +=
        std::format(", for sequence{} {}", listed.size() > 1 ? "s" : "", sdk::join(listed, ", "));
  }
  return text + (fault.sequences.size() > listed.size()
                     ? std::format(" and {} more", fault.sequences.size() - listed.size())
                     : "");
}

}  // namespace

std::string locate_non_finite(const Assembly& assembly, std::optional<int64_t> first_row,
                              const std::function<void()>& passes) {
  const Mesh& mesh = assembly.mesh();
  const int64_t micro_batch_size =
      assembly.configuration().core("data").integer("micro_batch_size");
  std::map<std::string, size_t> order;
  std::string message;
  const Taps taps(assembly, [&](const Sighting& seen) {
    const size_t place = order.try_emplace(seen.name, order.size()).first->second;
    if (seen.name.starts_with("input.") || seen.tensor.isfinite().all().item<bool>()) {
      return;
    }
    std::vector<int64_t> sequences;
    if (first_row && seen.is_by_token()) {
      const at::Tensor is_faulty = seen.tensor.isfinite().flatten(1).all(1).logical_not();
      const at::Tensor numbers = seen.joined->origins[0].masked_select(is_faulty).cpu();
      std::set distinct(numbers.const_data_ptr<int64_t>(),
                        numbers.const_data_ptr<int64_t>() + numbers.numel());
      distinct.erase(-1);
      sequences.assign(distinct.begin(), distinct.end());
    } else if (first_row && !seen.joined && seen.tensor.dim() > 0 &&
               seen.tensor.size(0) % seen.sequences == 0) {
      const at::Tensor sound = seen.tensor.isfinite().reshape({seen.sequences, -1}).all(1).cpu();
      for (int64_t sequence = 0; sequence < seen.sequences; ++sequence) {
        if (!sound.const_data_ptr<bool>()[sequence]) {
          sequences.push_back(*first_row + (seen.micro_batch * micro_batch_size) + sequence);
        }
      }
    }
    sdk::put_text(message, seen.name);
    sdk::put_varint(message, mesh.index(Axis::pipeline));
    sdk::put_varint(message, place);
    sdk::put_numbers(message, sequences);
  });
  passes();

  std::map<Moment, Fault> faults;
  for (const std::string& sent : assembly.world().exchange("not finite", message)) {
    for (sdk::ByteReader note(sent, "a worker's message"); !note.rest().empty();) {
      const std::string_view name = note.text();
      const bool is_backward = name.ends_with(".bwd");
      const auto stage = static_cast<int64_t>(note.varint());
      Fault& fault = faults[{is_backward, is_backward ? -stage : stage, note.varint()}];
      fault.name = name;
      for (const int64_t sequence : note.numbers()) {
        fault.sequences.insert(sequence);
      }
    }
  }
  return faults.empty() ? "" : describe_fault(faults.begin()->second);
}

}  // namespace trainer
