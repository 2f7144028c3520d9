#include "text/tokenize.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <format>
#include <future>
#include <utility>

#include <trainer/api/error.h>
#include <trainer/sdk/io/progress_bar.h>
#include <trainer/sdk/system/resources.h>
#include <trainer/sdk/system/task_pool.h>

#include "files/corpus.h"
#include "text/pieces.h"

namespace trainer::data {
namespace {

/// This thread reads the files and writes the tokens; between the two it helps the others encode.
class Pipeline {
 public:
  Pipeline(const RecordEncoder& encoder, int64_t vocab_size, bool requires_end_token,
           TakeEncoded take)
      : tokenizer_(&encoder.tokenizer()),
        vocab_size_(vocab_size),
        lacks_end_token_(requires_end_token && !tokenizer_->closing()),
        take_(std::move(take)) {}

  void add(RawPiece piece) {
    Job& job = jobs_.emplace_back(std::move(piece));
    job.task = Task(std::move(job.piece.encode));
    job.result = job.task.get_future();
    // The task is moved out, since the job may be gone as soon as its result is ready.
    pool_.add(0, [&job] { Task(std::move(job.task))(); });
    if (std::ssize(jobs_) > 16 * threads_) {
      pool_.finish();
    }
    write_finished();
  }

  void finish() {
    pool_.finish();
    write_finished();
  }

 private:
  using Task = std::packaged_task<std::vector<Encoded>()>;

  struct Job {
    RawPiece piece;
    Task task;
    std::future<std::vector<Encoded>> result;
  };

  void write_finished() {
    for (; !jobs_.empty() &&
           jobs_.front().result.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
         jobs_.pop_front()) {
      Job& job = jobs_.front();
      const RawPiece& piece = job.piece;
      position_ = piece.is_first ? 0 : position_;
      for (const Encoded& encoded : job.result.get()) {
        check_ids(encoded, *piece.file);
        check_ending(encoded, *piece.file);
        take_(*piece.file, encoded);
      }
    }
  }

  void check_ids(const Encoded& encoded, const DataFile& file) {
    const std::vector<TokenId>& tokens = encoded.example.tokens;
    if (vocab_size_ < tokenizer_->vocab_size()) {
      const auto beyond =
          std::ranges::find_if(tokens, [&](int64_t id) { return id >= vocab_size_; });
      if (beyond != tokens.end()) {
        const int64_t place = beyond - tokens.begin();
        refuse_id(*beyond, vocab_size_, file.path.string(),
                  encoded.line > 0
                      ? std::format("position {} of {} {}", place,
                                    is_columnar(file.format) ? "row" : "line", encoded.line)
                      : std::format("position {}", position_ + place));
      }
    }
    position_ += std::ssize(tokens);
  }

  /// A chat's format ends its answers, and a text that stands alone runs into nothing.
  void check_ending(const Encoded& encoded, const DataFile& file) {
    if (!lacks_end_token_ || !encoded.begins_document || encoded.example.tokens.empty()) {
      return;
    }
    const bool is_text = encoded.example.trained.empty();
    if (std::exchange(has_open_text_, is_text) || (!is_text && !encoded.is_chat)) {
      throw Refusal(std::format(
          "the tokenizer has no end-of-text token, so the documents of {} would run together, and "
          "the model would not learn to stop; name one of its tokens as data.end_token, or set "
          "data.require_end_token=false",
          file.path.string()));
    }
  }

  const TextTokenizer* tokenizer_;
  int64_t vocab_size_;
  bool lacks_end_token_;
  bool has_open_text_ = false;
  TakeEncoded take_;
  int threads_ = sdk::usable_cores();
  /// Within the file.
  int64_t position_ = 0;
  std::deque<Job> jobs_;
  sdk::TaskPool pool_{threads_};
};

}  // namespace

void tokenize(const std::vector<DataFile>& files, const RecordEncoder& encoder, int64_t vocab_size,
              bool requires_end_token, const TakeEncoded& take) {
  uint64_t total_bytes = 0;
  for (const DataFile& file : files) {
    total_bytes += sdk::File::open(file.path).size();
  }
  sdk::ProgressBar progress("tokenizing", total_bytes);
  Pipeline pipeline(encoder, vocab_size, requires_end_token, take);
  uint64_t bytes_before = 0;
  for (const DataFile& file : files) {
    read_pieces(file, encoder, [&](RawPiece piece, uint64_t bytes_read) {
      pipeline.add(std::move(piece));
      progress.show(bytes_before + bytes_read);
    });
    bytes_before += sdk::File::open(file.path).size();
  }
  pipeline.finish();
}

}  // namespace trainer::data
