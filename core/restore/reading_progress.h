// Wraps a checkpoint's reader, to show a progress bar once reading takes long.
#pragma once

#include <cstddef>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include <trainer/api/checkpoint_reader.h>
#include <trainer/sdk/io/progress_bar.h>

namespace trainer {

class ReadingProgress final : public CheckpointReader {
 public:
  ReadingProgress(CheckpointReader& source, std::string label, size_t total_bytes)
      : source_(&source), bar_(std::move(label), total_bytes) {}

  const std::vector<StoredArray>& arrays() const override { return source_->arrays(); }
  const StateScalars& scalars() const override { return source_->scalars(); }
  const CheckpointFacts& facts() const override { return source_->facts(); }

  void read_all(std::span<const ArrayRead> reads) override {
    // This is enough to keep a reader's threads busy.
    constexpr size_t bytes_at_once = size_t{1} << 30U;
    while (!reads.empty()) {
      size_t count = 0;
      size_t bytes = 0;
      while (count < reads.size() && bytes < bytes_at_once) {
        bytes += reads[count++].destination.size();
      }
      source_->read_all(reads.first(count));
      reads = reads.subspan(count);
      const std::scoped_lock lock(mutex_);
      bar_.show(bytes_read_ += bytes);
    }
  }

 private:
  CheckpointReader* source_;
  std::mutex mutex_;
  sdk::ProgressBar bar_;
  size_t bytes_read_ = 0;
};

}  // namespace trainer
