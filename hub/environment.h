// The variables and the token file that Hugging Face's own tools follow.
#pragma once

#include <string>

namespace trainer::hub {

/// The variable that forbids all requests, or "" if none is set.
std::string offline_variable();

/// The Hub's address, without a slash at its end.
std::string endpoint();
/// The same for messages, without any user and password in it.
std::string shown_endpoint();

struct Token {
  /// Empty if there is none. It must never be logged or stored.
  std::string secret;
  /// The variable or the file that has it.
  std::string source;
};

Token find_token();

/// How long the server may be silent, by this variable.
long patience_in(const char* variable);

}  // namespace trainer::hub
