#include "cli/chat_console.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <format>
#include <optional>
#include <string_view>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/api/log.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/text.h>
#include <trainer/sdk/system/stopwatch.h>

#include "world/stop_signals.h"

namespace trainer {
namespace {

std::atomic<bool> has_had_ctrl_c{false};

void end_by_ctrl_c() {
  (void)std::signal(SIGINT, SIG_DFL);
  (void)std::raise(SIGINT);
}

/// The messages on standard input. Only a terminal is prompted, and on standard error, so that
/// standard output has nothing but the answers.
class ChatInput {
 public:
  bool is_terminal() const { return is_terminal_; }

  void tell(const char* text) const {
    if (is_terminal_) {
      (void)std::fputs(text, stderr);
    }
  }

  /// Returns nothing at the end of the input.
  std::optional<std::string> next() {
    tell("> ");
    std::string message;
    while (true) {
      const size_t end = unread_.find('\n');
      if (end != std::string::npos) {
        message += unread_.substr(0, end);
        unread_.erase(0, end + 1);
        if (!is_terminal_ || !message.ends_with('\\')) {
          return message;
        }
        message.back() = '\n';
        tell(". ");
      } else if (has_ended_) {
        tell("\n");
        message += std::exchange(unread_, "");
        return message.empty() ? std::nullopt : std::optional(message);
      } else if (!read_more()) {
        message.clear();
        unread_.clear();
        tell("\nCtrl-D or /exit ends the chat.\n> ");
      }
    }
  }

 private:
  /// Returns false if Ctrl-C at a terminal came first.
  bool read_more() {
    constexpr size_t longest_line = 16U << 20U;
    // Linux drops what is typed or pasted beyond this length, and keeps the newline.
    constexpr ssize_t terminal_line = 4096;
    if (unread_.size() > longest_line) {
      throw Refusal(std::format("a line of standard input has over {} MiB; shorten the message",
                                longest_line >> 20U));
    }
    // Unlike a read, this wait ends at a signal.
    if (pollfd input{.fd = STDIN_FILENO, .events = POLLIN}; poll(&input, 1, -1) < 0) {
      if (!is_terminal_) {
        end_by_ctrl_c();
      }
      return false;
    }
    std::array<char, 65536> block{};
    const ssize_t count = read(STDIN_FILENO, block.data(), block.size());
    if (count < 0) {
      throw Error("cannot read standard input: " + sdk::last_system_error().message());
    }
    if (is_terminal_ && count == terminal_line) {
      unread_.clear();
      throw Refusal(std::format(
          "the terminal has cut this line at {} bytes, so it was not sent; end shorter lines with "
          "\\ to join them, or pipe the message in",
          terminal_line - 1));
    }
    has_ended_ = count == 0;
    unread_ += cleaner_.clean({block.data(), static_cast<size_t>(count)}, has_ended_);
    return true;
  }

  bool is_terminal_ = isatty(STDIN_FILENO) == 1;
  sdk::TextCleaner cleaner_{"standard input", "utf-8", "send it as UTF-8"};
  std::string unread_;
  bool has_ended_ = false;
};

std::string_view without_blanks_around(std::string_view text) {
  constexpr std::string_view blanks = " \t\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

}  // namespace

void hold_chat(Conversation& conversation, const AnswerPrinter& print_answer) {
  ChatInput input;
  handle_signals({SIGINT}, [](int /*number*/) { has_had_ctrl_c = true; });
  input.tell(
      "Type a message; a \\ at the end of a line continues it. Ctrl-C ends an answer, /clear "
      "starts afresh,\nand Ctrl-D or /exit ends the chat.\n\n");
  std::optional<Stopwatch> since_ctrl_c;
  while (true) {
    try {
      const std::string message = input.next().value_or("/exit");
      const std::string_view command = without_blanks_around(message);
      if (command == "/exit") {
        return;
      }
      if (command == "/clear") {
        conversation.clear();
        input.tell("The chat starts afresh.\n\n");
      } else if (!command.empty()) {
        has_had_ctrl_c = false;
        if (print_answer(message, [] { return has_had_ctrl_c.load(); }).was_interrupted) {
          // A file of messages has no prompt at which to leave.
          if (!input.is_terminal() && since_ctrl_c && since_ctrl_c->seconds() < 1) {
            end_by_ctrl_c();
          }
          since_ctrl_c.emplace();
        }
        input.tell("\n");
      }
    } catch (const Refusal& refusal) {
      if (!input.is_terminal()) {
        throw;
      }
      log::warning(refusal.what());
    }
  }
}

}  // namespace trainer
