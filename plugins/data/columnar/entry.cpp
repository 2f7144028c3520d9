#include "columnar/entry.h"

#include <algorithm>
#include <format>
#include <new>
#include <string>
#include <utility>

#include <arrow/array.h>
#include <arrow/util/byte_size.h>
#include <nlohmann/json.hpp>

#include <trainer/api/error.h>

#include "columnar/batches.h"
#include "columnar/values.h"

namespace trainer::data {
namespace {

/// Runs `action`, and turns what it throws into a Refusal that begins with `place()`.
template <class Place, class Action>
auto blaming_file(const Place& place, const char* format, const Action& action) {
  constexpr size_t longest_cause = 300;
  try {
    return action();
  } catch (const Error& error) {
    throw Refusal(std::format("{}: {}", place(), error.what()));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    throw Refusal(std::format("{}: this cannot be read as {} ({}); copy or write the file again",
                              place(), format,
                              cause.substr(0, std::min(cause.find('\n'), longest_cause))));
  }
}

class ColumnarReader final : public RecordReader {
 public:
  ColumnarReader(const std::filesystem::path& file, bool is_parquet, const RecordShapes& shapes)
      : name_(file.string()),
        format_(is_parquet ? "Parquet" : "Arrow"),
        batches_(blaming_file(
            [this] { return name_; }, format_,
            [&] { return is_parquet ? open_parquet(file, shapes) : open_ipc(file, shapes); })) {}

  RecordBlock next() override {
    const auto place = [this] { return std::format("{}, from row {} on", name_, rows_ + 1); };
    auto rows = blaming_file(place, format_, [this] {
      const auto batch = batches_->next();
      return batch ? checked(batch->ToStructArray()) : nullptr;
    });
    if (!rows) {
      return nullptr;
    }
    const int64_t first = std::exchange(rows_, rows_ + rows->length()) + 1;
    return [name = name_, format = format_, rows = std::move(rows), first](const TakeRecord& take) {
      int64_t row = 0;
      blaming_file([&] { return std::format("{}, row {}", name, first + row); }, format,
                   [&] {
                     for (; row < rows->length(); ++row) {
                       take(record_at(*rows, row), first + row);
                     }
                   });
    };
  }

  uint64_t bytes_read() const override { return batches_->bytes_read(); }

 private:
  std::string name_;
  const char* format_;
  std::unique_ptr<Batches> batches_;
  int64_t rows_ = 0;
};

}  // namespace

int64_t rows_of_block(const arrow::RecordBatch& batch) {
  constexpr int64_t block_size = 1 << 20;
  // Later rows may be far longer.
  constexpr int64_t most_rows = 512;
  const int64_t row_size =
      arrow::util::TotalBufferSize(batch) / std::max<int64_t>(batch.num_rows(), 1);
  return std::clamp<int64_t>(block_size / (row_size + 1), 1, most_rows);
}

}  // namespace trainer::data

void trainer_open_columnar(const std::filesystem::path& file, bool is_parquet,
                           const trainer::data::RecordShapes& shapes,
                           std::unique_ptr<trainer::data::RecordReader>& reader) {
  reader = std::make_unique<trainer::data::ColumnarReader>(file, is_parquet, shapes);
}
