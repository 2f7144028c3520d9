// `ckpt ls`, `ckpt show` and `ckpt verify`.
#include <algorithm>
#include <array>
#include <format>
#include <map>
#include <memory>

#include <openssl/evp.h>
#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/checkpoint/finite.h>
#include <trainer/sdk/checkpoint/slabs.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/url.h>

#include "cli/commands.h"
#include "cli/option_uses.h"
#include "cli/output.h"
#include "observe/events.h"
#include "observe/text.h"
#include "restore/checkpoint_finder.h"
#include "state/run_folder.h"

namespace trainer {
namespace {

using Json = nlohmann::json;

class Sha256 {
 public:
  Sha256() {
    if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) {
      throw Error("OpenSSL cannot compute SHA-256");
    }
  }

  Sha256& update(std::span<const std::byte> bytes) {
    EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
    return *this;
  }

  std::string finish() {
    std::array<unsigned char, 32> digest{};
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    std::string digits;
    for (const unsigned char byte : digest) {
      digits += std::format("{:02x}", byte);
    }
    return digits;
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   &EVP_MD_CTX_free};
};

std::string_view type_of(const Value& scalar) {
  return scalar.holds<bool>()      ? "bool"
         : scalar.holds<int64_t>() ? "int64"
         : scalar.holds<double>()  ? "float64"
                                   : "string";
}

/// A number is hashed as an array with no axes.
std::string hash_of(const Value& scalar) {
  const auto hash = [](auto number) {
    return Sha256().update(std::as_bytes(std::span(&number, 1))).finish();
  };
  return scalar.holds<bool>()      ? hash(scalar.boolean())
         : scalar.holds<int64_t>() ? hash(scalar.integer())
         : scalar.holds<double>()  ? hash(scalar.real())
                                   : Sha256().update(sdk::bytes_of(scalar.string())).finish();
}

/// Returns null if the reader holds only a part of the array.
Json hash_of(CheckpointReader& reader, const StoredArray& array) {
  if (reader.held(array) != std::vector{Slice::whole(array.shape)}) {
    return nullptr;
  }
  Sha256 hash;
  sdk::read_in_slabs(reader, array, [&](const Slice&, auto elements) { hash.update(elements); });
  return hash.finish();
}

void print_json(const Json& json) {
  print(json.dump(1, ' ', false, Json::error_handler_t::replace) + '\n');
}

void show_as_json(const FoundCheckpoint& checkpoint) {
  CheckpointReader& reader = checkpoint.stored();
  const CheckpointFacts& facts = reader.facts();
  Json tensors = Json::object();
  const auto add = [&](const StatePath& path, std::string_view dtype, Json shape, Json hash) {
    tensors[reader.key_of(path)] = {
        {"dtype", dtype}, {"shape", std::move(shape)}, {"sha256", std::move(hash)}};
  };
  for (const StoredArray& array : reader.arrays()) {
    add(array.path, name_of(array.dtype), array.shape, hash_of(reader, array));
  }
  Json values = Json::object();
  for (const auto& [path, value] : reader.scalars()) {
    values[reader.key_of(path)] = Json::parse(value_to_json(value));
    if (facts.scalars_are_arrays) {
      add(path, type_of(value), value.holds<std::string>() ? Json() : Json::array(),
          hash_of(value));
    }
  }
  for (const auto& [path, type] : facts.empty_leaves) {
    values[reader.key_of(path)] = nullptr;
    if (facts.scalars_are_arrays) {
      add(path, type, nullptr, nullptr);
    }
  }
  print_json({{"path", checkpoint.path().string()},
              {"format", facts.format},
              {"layout", facts.layout.empty() ? Json() : Json(facts.layout)},
              {"step", facts.step ? Json(*facts.step) : Json()},
              {"partial", facts.is_partial},
              {"tensors", tensors},
              {"values", values}});
}

size_t bytes_in(const CheckpointReader& reader) {
  size_t bytes = 0;
  for (const StoredArray& array : reader.arrays()) {
    for (const Slice& box : reader.held(array)) {
      bytes += sdk::size_of(box, array.dtype);
    }
  }
  return bytes;
}

std::string summary_of(const FoundCheckpoint& checkpoint) {
  const CheckpointReader& reader = checkpoint.stored();
  const CheckpointFacts& facts = reader.facts();
  return printable(std::format(
      "{}: {}{}{}, {} arrays of {}{}\n", checkpoint.path().string(), facts.format,
      facts.layout.empty() ? "" : " in the layout " + facts.layout,
      facts.step ? std::format(", step {}", *facts.step) : "", reader.arrays().size(),
      describe_size(bytes_in(reader)), facts.is_partial ? "; one host's part of the state" : ""));
}

void show_as_table(const FoundCheckpoint& checkpoint) {
  const CheckpointReader& reader = checkpoint.stored();
  std::map<StatePath, std::pair<std::string_view, std::string>> leaves;
  for (const StoredArray& array : reader.arrays()) {
    leaves[array.path] = {name_of(array.dtype), describe(array.shape)};
  }
  for (const auto& [path, value] : reader.scalars()) {
    leaves[path] = {type_of(value), abridged(value.to_toml())};
  }
  for (const auto& [path, type] : reader.facts().empty_leaves) {
    leaves[path] = {type, ""};
  }
  std::vector<Fields> records;
  records.reserve(leaves.size());
  for (const auto& [path, leaf] : leaves) {
    records.push_back(
        {{"key", reader.key_of(path)}, {"type", leaf.first}, {"shape or value", leaf.second}});
  }
  print(summary_of(checkpoint) + '\n');
  print_records(records, false);
}

struct Verification {
  std::vector<std::string> damage;
  std::vector<std::string> non_finite;
};

Verification verify(CheckpointReader& reader) {
  Verification found;
  for (const StoredArray& array : reader.arrays()) {
    bool is_finite = true;
    try {
      sdk::read_in_slabs(reader, array, [&](const Slice&, std::span<const std::byte> elements) {
        is_finite = is_finite && sdk::all_finite(array.dtype, elements);
      });
    } catch (const Damage& damage) {
      found.damage.emplace_back(damage.what());
    }
    if (!is_finite) {
      found.non_finite.push_back(reader.key_of(array.path));
    }
  }
  return found;
}

}  // namespace

ExitCode list_checkpoints_command(const Invocation& invocation) {
  check_overrides(OptionUse::listing, invocation);
  CheckpointFinder finder(*invocation.catalog, invocation.line.overrides);
  const std::string& run = invocation.line.operand;
  std::vector<Fields> records;
  for (const StoredCheckpoint& stored : finder.list(run)) {
    records.push_back(
        {{"step", stored.step}, {"tier", stored.tier}, {"path", stored.path.string()}});
  }
  if (records.empty()) {
    if (sdk::is_bucket_url(run)) {
      throw Refusal(std::format(
          "no run has committed a checkpoint in {}; name the URL that checkpoint.dir named", run));
    }
    if (!exists(RunFolder::identity_file(run))) {
      throw Refusal(std::format("{} holds no run; name the folder that run.dir named", run));
    }
    log::warning(std::format("the run in {} has no checkpoint", run));
  }
  print_records(records, invocation.line.json);
  return ExitCode::done;
}

ExitCode show_command(const Invocation& invocation) {
  check_overrides(OptionUse::reading, invocation);
  CheckpointFinder finder(*invocation.catalog, invocation.line.overrides);
  (invocation.line.json ? show_as_json : show_as_table)(finder.open(invocation.line.operand));
  return ExitCode::done;
}

ExitCode verify_command(const Invocation& invocation) {
  constexpr size_t most_shown = 10;
  check_overrides(OptionUse::reading, invocation);
  CheckpointFinder finder(*invocation.catalog, invocation.line.overrides);
  Verification found;
  std::string summary;
  bool has_checksums = false;
  try {
    const FoundCheckpoint checkpoint = finder.open(invocation.line.operand);
    summary = summary_of(checkpoint);
    has_checksums = checkpoint.stored().facts().has_checksums;
    found = verify(checkpoint.stored());
  } catch (const Damage& damage) {
    found.damage.emplace_back(damage.what());
  }

  if (invocation.line.json) {
    print_json({{"sound", found.damage.empty()},
                {"has_checksums", has_checksums},
                {"damage", found.damage},
                {"non_finite", found.non_finite}});
  } else if (found.damage.empty()) {
    print(summary + (has_checksums ? "sound: every checksum matches\n"
                                   : "readable, but its elements have no checksums that trainer "
                                     "checks, so a changed one would go unnoticed\n"));
  }
  if (!found.non_finite.empty()) {
    log::warning(std::format("{} holds a non-finite number{}", found.non_finite.front(),
                             found.non_finite.size() > 1 ? std::format(", as do {} more arrays",
                                                                       found.non_finite.size() - 1)
                                                         : ""));
  }
  if (found.damage.empty()) {
    return ExitCode::done;
  }
  std::string lines;
  for (size_t index = 0; index < std::min(most_shown, found.damage.size()); ++index) {
    lines += found.damage[index] + '\n';
  }
  if (found.damage.size() > most_shown) {
    lines += std::format("and {} more arrays are damaged\n", found.damage.size() - most_shown);
  }
  throw Damage(lines + "Use another checkpoint, or a backup of this one");
}

}  // namespace trainer
