// The requests that the Hub answers. Each is repeated after a fault that may pass, and otherwise
// throws a Refusal with the remedy.
#pragma once

#include <optional>
#include <string>

#include <trainer/api/error.h>
#include <trainer/hub/name.h>
#include <trainer/hub/transfers.h>
#include <trainer/hub/tree.h>
#include <trainer/sdk/io/file.h>

namespace trainer::hub {

/// The Hub was not asked or has given no answer, so the cache is all that there is.
class Unreachable : public Refusal {
 public:
  using Refusal::Refusal;
};

/// Throws Unreachable if the environment forbids requests.
void require_network(const Name& name);

struct FileAnswer {
  /// What the revision stands for. Some mirrors do not tell it for a file that is absent.
  std::string commit;
  /// Nothing if there is no such file.
  std::optional<RemoteFile> file;
};

FileAnswer ask_for_file(const Name& name, const std::string& revision, const std::string& path,
                        const Pulse& pulse);

/// The commit that the name's revision stands for now.
std::string ask_for_commit(const Name& name, const Pulse& pulse);

/// Returns the text that `parse_tree` reads.
std::string ask_for_tree(const Name& name, const std::string& commit, const Pulse& pulse);

/// Appends to `partial` what it lacks of the file. The caller checks the result.
void ask_for_contents(const Name& name, const std::string& commit, const std::string& path,
                      const RemoteFile& file, sdk::File& partial, const Pulse& pulse);

/// The Hub answers alike for a repository that is private and one that does not exist.
[[noreturn]] void refuse_as_unknown(const Name& name);

}  // namespace trainer::hub
