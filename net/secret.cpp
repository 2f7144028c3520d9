#include "net/secret.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <format>
#include <optional>

#include <openssl/rand.h>
#include <openssl/sha.h>

#include <trainer/api/error.h>
#include <trainer/sdk/io/file.h>

#include "net/environment.h"

namespace trainer {
namespace {

constexpr const char* secret_variable = "TRAINER_SECRET";
/// Whoever sees a handshake can try guesses against it at leisure.
constexpr size_t shortest_secret = 32;

std::filesystem::path secret_file() {
  if (const std::optional<std::string> folder = variable("XDG_CONFIG_HOME");
      folder && folder->starts_with('/')) {
    return *folder + "/trainer/secret";
  }
  if (const std::optional<std::string> home = variable("HOME")) {
    return *home + "/.config/trainer/secret";
  }
  throw Refusal(std::format(
      "several hosts need a secret, and HOME is not set; give all the same {} in the environment",
      secret_variable));
}

std::string random_secret() {
  std::array<unsigned char, shortest_secret> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) {
    throw Error("the system gives no random numbers for a secret");
  }
  std::string digits;
  for (const unsigned char byte : bytes) {
    digits += std::format("{:02x}", byte);
  }
  return digits;
}

/// The file appears whole, is private from its first byte, and never replaces another run's.
void create_secret(const std::filesystem::path& path) {
  sdk::create_folders(path.parent_path());
  std::string aside = path.string() + ".XXXXXX";
  const int descriptor = mkstemp(aside.data());
  if (descriptor < 0) {
    throw sdk::FileError("create", path, sdk::last_system_error());
  }
  close(descriptor);
  try {
    sdk::write_file(aside, random_secret() + '\n');
    if (link(aside.c_str(), path.c_str()) != 0 && errno != EEXIST) {
      sdk::rename_durably(aside, path);  // This file system has no links.
    }
  } catch (const Error&) {
    sdk::remove_if_possible(aside);
    throw;
  }
  sdk::remove_if_possible(aside);
}

std::string read_secret(const std::filesystem::path& path) {
  constexpr size_t longest = 4096;
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    throw Refusal(std::format("this host lacks the run's secret ({}). {}",
                              sdk::last_system_error().message(), secret_remedy()));
  }
  if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw Refusal(
        std::format("other users have access to the secret in {}, and could join the run. Remove "
                    "it to get a new one, or make it yours alone with `chmod 600`, or set {}",
                    path.string(), secret_variable));
  }
  try {
    return sdk::read_file(path, longest);
  } catch (const sdk::FileError& error) {
    throw Refusal(error.what());
  }
}

std::string derive_key() {
  const std::optional<std::string> given = variable(secret_variable);
  std::string secret = given ? *given : read_secret(secret_file());
  secret.erase(secret.find_last_not_of(" \t\r\n") + 1);
  if (secret.size() < shortest_secret) {
    throw Refusal(
        std::format("the secret in {} has fewer than {} characters, and could be guessed; take "
                    "one from `openssl rand -hex 32`",
                    given ? secret_variable : secret_file().string(), shortest_secret));
  }
  std::array<unsigned char, SHA256_DIGEST_LENGTH> key{};
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), key.data());
  return {key.begin(), key.end()};
}

}  // namespace

void provide_secret() {
  if (!variable(secret_variable) && !sdk::is_present(secret_file())) {
    try {
      create_secret(secret_file());
    } catch (const sdk::FileError& error) {
      throw Refusal(
          std::format("several hosts need a secret, but {}. Or give all the same {} in "
                      "the environment",
                      error.what(), secret_variable));
    }
  }
  secret_key();
}

const std::string& secret_key() {
  // The key is never destroyed, since threads may still connect while the process ends.
  static const auto* const key = new std::string(derive_key());
  return *key;
}

std::string secret_remedy() {
  return variable(secret_variable)
             ? std::format("Give every host the same {} in the environment", secret_variable)
             : std::format(
                   "Copy {} here from the first host, as with `scp -p`, or give every host the "
                   "same {} in the environment",
                   secret_file().string(), secret_variable);
}

}  // namespace trainer
