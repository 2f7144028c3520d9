#include "generation/many_prompts.h"

#include <algorithm>
#include <format>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>
#include <trainer/api/random.h>
#include <trainer/sdk/io/file.h>
#include <trainer/sdk/io/json.h>
#include <trainer/sdk/io/spelling.h>
#include <trainer/sdk/io/text.h>

#include "generation/context.h"
#include "mesh/mesh.h"
#include "observe/text.h"
#include "sampling/batch_generation.h"

namespace trainer {
namespace {

FilePrompt prompt_in(const nlohmann::json& record, const std::string& place) {
  const nlohmann::json& prompt =
      record.is_object() ? sdk::member(record, record.contains("prompt") ? "prompt" : "messages")
                         : record;
  if (prompt.is_string()) {
    return {place, prompt};
  }
  const auto is_message = [](const nlohmann::json& message) {
    return sdk::member(message, "role").is_string() && sdk::member(message, "content").is_string();
  };
  if (!prompt.is_array() || prompt.empty() || !std::ranges::all_of(prompt, is_message)) {
    throw Refusal(
        place +
        R"(: it needs "prompt" or "messages", as a text or as a list of messages that each have a "role" and a "content")");
  }
  if (prompt.back()["role"] == "assistant") {
    throw Refusal(place +
                  ": the chat ends with an answer; leave that out, since the model is to write it");
  }
  FilePrompt chat{place};
  for (const nlohmann::json& message : prompt) {
    chat.messages.push_back({message["role"], message["content"]});
  }
  return chat;
}

std::vector<int64_t> tokens_of(const FilePrompt& prompt, Sampling sampling,
                               const Assembly& assembly) try {
  const Tokenizer& tokenizer = tokenizer_for_text(assembly);
  sampling.prompt = prompt.text;
  std::vector<Message> messages = prompt.messages;
  if (sampling.system && !messages.empty() && messages.front().role != "system") {
    messages.insert(messages.begin(), {"system", *sampling.system});
  }
  std::vector<int64_t> tokens =
      messages.empty() ? encode_prompt(tokenizer, sampling) : tokenizer.encode_chat(messages);
  require_room_for_prompt(assembly, std::ssize(tokens));
  return tokens;
} catch (const Refusal& refusal) {
  throw Refusal(std::format("{}: {}", prompt.place, refusal.what()));
}

}  // namespace

std::vector<FilePrompt> read_prompts(const std::string& path) try {
  constexpr size_t most_bytes = size_t{1} << 30U;
  const std::string bytes = sdk::read_file(path, most_bytes);
  std::vector<FilePrompt> prompts;
  for (int64_t number = 0; const std::string& line :
                           sdk::split(sdk::normalize_text(bytes, path).value_or(bytes), '\n')) {
    const std::string place = std::format("{}:{}", path, ++number);
    if (line.find_first_not_of(" \t") != std::string::npos) {
      prompts.push_back(sdk::interpret_json<nlohmann::json>(
          line, place, [&](const nlohmann::json& record) { return prompt_in(record, place); }));
    }
  }
  if (prompts.empty()) {
    throw Refusal(path + " holds no prompt");
  }
  return prompts;
} catch (const Damage& damage) {
  throw Refusal(std::format(
      R"({}; each line must be JSON, such as {{"prompt": "Once upon a time"}})", damage.what()));
} catch (const sdk::FileError& error) {
  throw Refusal(error.what());
}

void generate_many(const Assembly& assembly, const Sampling& sampling,
                   std::span<const FilePrompt> prompts,
                   const std::function<void(const std::string&, const GeneratedTokens&)>& take) {
  const Tokenizer& tokenizer = tokenizer_for_text(assembly);
  std::vector<GenerationRequest> requests;
  for (const FilePrompt& prompt : prompts) {
    requests.push_back({tokens_of(prompt, sampling, assembly),
                        sampling.tokens.value_or(Sampling::usual_tokens),
                        random::derive(random::derive(sampling.seed, "samples"), requests.size())});
  }
  const BatchGeneration how{sampling.sampler,
                            sampling.ignore_end ? std::vector<int64_t>() : tokenizer.end_tokens(),
                            sampling.batch_size};
  // Results show part by part. The batch runs empty at the end of each, so a part has many.
  constexpr size_t batches_in_a_part = 16;
  const size_t part =
      batches_in_a_part * sampling.batch_size * assembly.mesh().data_parallel_size();
  for (size_t index = 0; index < requests.size();) {
    const auto some = std::span(requests).subspan(index, std::min(part, requests.size() - index));
    for (const GeneratedTokens& generated : generate_batch(assembly, some, how)) {
      const FilePrompt& prompt = prompts[index++];
      const std::string lead_in = sampling.chat ? "" : prompt.text;
      std::string text = tokenizer.decode(generated.without_end());
      text.erase(
          0, lead_in.empty() && text.starts_with(' ') && puts_space_before_text(tokenizer) ? 1 : 0);
      take(printable(lead_in + text), generated);
    }
  }
}

}  // namespace trainer
