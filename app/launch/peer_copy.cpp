#include "launch/peer_copy.h"

#include <algorithm>
#include <format>
#include <vector>

#include <trainer/sdk/io/file.h>

#include "net/connection.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr double longest_silence_seconds = 30;
constexpr size_t piece_size = size_t{1} << 20U;

// The first byte of each message after the word.
constexpr char file_begins = 'f';
constexpr char piece_follows = 'p';
constexpr char copy_ends = 'e';

std::vector<fs::path> files_of(const fs::path& entry) {
  if (!is_directory(entry)) {
    return {entry};
  }
  std::vector<fs::path> files;
  for (const fs::directory_entry& below : fs::recursive_directory_iterator(entry)) {
    if (below.is_regular_file()) {
      files.push_back(below.path());
    }
  }
  return files;
}

void send_copy(const fs::path& entry, const Peer& peer) {
  std::optional<Connection> connection = Connection::to(peer.address, longest_silence_seconds);
  const auto send = [&](const std::string& message) {
    if (!connection || !connection->send(message, longest_silence_seconds)) {
      throw Error(peer.address.text() + " does not take them");
    }
  };
  send(peer.word);
  for (const fs::path& path : files_of(entry)) {
    send(file_begins + path.lexically_relative(entry.parent_path()).string());
    const sdk::File file = sdk::File::open(path);
    for (uint64_t offset = 0, size = file.size(); offset < size; offset += piece_size) {
      send(piece_follows + file.read_at(offset, std::min<uint64_t>(piece_size, size - offset)));
    }
  }
  send(copy_ends + entry.filename().string());
  if (const auto answer = connection->receive(longest_silence_seconds); answer != "") {
    throw Error(answer.value_or(peer.address.text() + " does not answer"));
  }
}

fs::path within(const fs::path& folder, const fs::path& relative) {
  if (relative.empty() || relative.is_absolute() || std::ranges::count(relative, "..") > 0) {
    throw Error("a copy names a file outside its folder");
  }
  return folder / relative;
}

/// Returns the copy's path, or an empty path if the sender gave up.
fs::path receive_copy(Connection& connection, const fs::path& incoming) {
  const fs::path arriving = incoming / ".arriving";
  sdk::remove_tree(arriving);
  fs::create_directory(incoming);
  std::optional<sdk::File> file;
  while (const std::optional<std::string> message = connection.receive(longest_silence_seconds)) {
    const std::string_view rest =
        std::string_view(*message).substr(std::min<size_t>(message->size(), 1));
    if (message->starts_with(file_begins)) {
      const fs::path path = within(arriving, rest);
      sdk::create_folders(path.parent_path(), sdk::Synced::later);
      file = sdk::File::create(path);
    } else if (message->starts_with(piece_follows) && file) {
      file->append(rest);
    } else if (message->starts_with(copy_ends)) {
      const fs::path path = within(incoming, rest);
      sdk::sync_tree(arriving);
      if (sdk::is_present(path)) {
        fs::rename(path, arriving / ".replaced");
      }
      fs::rename(within(arriving, rest), path);
      return path;
    }
  }
  return {};
}

}  // namespace

bool send_copies(const fs::path& outgoing, const std::function<std::optional<Peer>()>& find_peer) {
  std::vector<fs::path> entries = sdk::list_folder(outgoing);
  std::erase_if(entries,
                [](const fs::path& entry) { return entry.filename().string().starts_with('.'); });
  const std::optional<Peer> peer = entries.empty() ? std::nullopt : find_peer();
  for (const fs::path& entry : entries) {
    try {
      send_copy(entry, peer ? *peer : throw Error("its replicator is not there"));
    } catch (const std::exception&) {
      if (sdk::is_present(entry)) {  // Otherwise the run has withdrawn it.
        sdk::remove_if_possible(entry);
        throw;
      }
    }
    sdk::remove_if_possible(entry);
  }
  return !entries.empty();
}

void receive_copies(const Listener& listener, const std::string& word, const fs::path& incoming) {
  fs::path previous;
  while (true) {
    std::optional<Connection> connection = Connection::accept(listener);
    if (!connection || connection->receive(longest_silence_seconds) != word) {
      continue;
    }
    std::string failure;
    try {
      const fs::path arrived = receive_copy(*connection, incoming);
      const bool is_newer = !arrived.empty() && !previous.empty() && arrived != previous;
      for (const fs::path& path : is_newer ? sdk::list_folder(incoming) : std::vector<fs::path>()) {
        if (path != arrived && path != previous && !path.filename().string().starts_with('.')) {
          // Hide an old copy before removing it, so that half a copy is never listed.
          fs::rename(path, incoming / ".arriving" / (".old-" + path.filename().string()));
        }
      }
      previous = arrived.empty() ? previous : arrived;
    } catch (const std::exception& error) {
      failure = std::format("there, {}", error.what());
    }
    sdk::remove_if_possible(incoming / ".arriving");
    connection->send(failure, longest_silence_seconds);
  }
}

}  // namespace trainer
