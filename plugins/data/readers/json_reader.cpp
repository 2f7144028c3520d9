#include <algorithm>
#include <format>
#include <ranges>
#include <utility>

#include <nlohmann/json.hpp>

#include <trainer/api/error.h>

#include "readers/json_outline.h"
#include "readers/json_record.h"
#include "readers/readers.h"
#include "text/text_stream.h"

namespace trainer::data {
namespace {

void parse_json_lines(const std::string& name, const Stretch& stretch, const TakeRecord& take) {
  int64_t number = stretch.first_line - 1;
  try {
    for (const auto letters : std::views::split(stretch.text, '\n')) {
      const std::string_view line(letters.begin(), letters.end());
      ++number;
      if (line.find_first_not_of(" \t") != std::string_view::npos) {
        take(parse_record(line), number);
      }
    }
  } catch (const JsonSyntaxError& error) {
    throw Refusal(std::format(
        "{}:{}: not valid JSON at column {} ({}); correct the line, which must hold one object",
        name, number, error.offset + 1, error.what()));
  } catch (const Refusal& refusal) {
    throw Refusal(std::format("{}:{}: {}", name, number, refusal.what()));
  }
}

/// The records in a stretch of a JSON document.
struct JsonValues {
  void operator()(const TakeRecord& take) const {
    int64_t line = stretch.first_line;
    size_t counted = 0;
    const auto line_of = [&](size_t offset) {
      const auto first = stretch.text.begin();
      return line += std::count(first + std::exchange(counted, offset), first + offset, '\n');
    };
    // A whole file may be one line, so the record's number is given too.
    for (int64_t number = first_number; const auto& [begin, end] : spans) {
      try {
        take(parse_record(std::string_view(stretch.text).substr(begin, end - begin)),
             line_of(begin));
      } catch (const JsonSyntaxError& error) {
        throw Refusal(std::format("{}:{}: record {} is not valid JSON ({}); correct it", name,
                                  line_of(std::min(begin + error.offset, end)), number,
                                  error.what()));
      } catch (const Refusal& refusal) {
        throw Refusal(
            std::format("{}:{}: record {}: {}", name, line_of(begin), number, refusal.what()));
      }
      ++number;
    }
    if (fault != nullptr) {
      throw Refusal(
          std::format("{}:{}: not valid JSON: {}", name, line_of(stretch.text.size()), fault));
    }
  }

  std::string name;
  int64_t first_number = 1;
  Stretch stretch;
  std::vector<JsonOutline::Span> spans;
  /// What is wrong at the end of the stretch.
  const char* fault = nullptr;
};

class JsonReader final : public RecordReader {
 public:
  JsonReader(const DataFile& file, const RecordShapes& shapes)
      : name_(file.path.string()),
        stream_(file),
        layout_(layout_of_json(stream_.ahead(), shapes)),
        outline_(layout_) {}

  RecordBlock next() override {
    if (stream_.has_ended() || outline_.fault() != nullptr) {
      return nullptr;
    }
    if (layout_ != JsonLayout::lines) {
      return next_values();
    }
    Stretch stretch = stream_.next([](std::string_view text) { return text.rfind('\n') + 1; });
    return [name = name_, stretch = std::move(stretch)](const TakeRecord& take) {
      parse_json_lines(name, stretch, take);
    };
  }

  uint64_t bytes_read() const override { return stream_.bytes_read(); }

 private:
  JsonValues next_values() {
    JsonValues values{.name = name_, .first_number = records_ + 1};
    size_t end = 0;
    values.stretch = stream_.next([&](std::string_view text) {
      end = outline_.scan(text, values.spans);
      return outline_.fault() != nullptr ? text.size() : end;
    });
    std::string& text = values.stretch.text;
    if (stream_.has_ended()) {
      end = outline_.scan(text, values.spans);
      if (end < text.size() && outline_.expects_record()) {
        // The parser can tell where it goes wrong.
        values.spans.push_back({std::exchange(end, text.size()), text.size()});
      }
      values.fault = outline_.is_open() ? "the file is cut short; copy it again" : nullptr;
    }
    if (outline_.fault() != nullptr) {
      values.fault = outline_.fault();
      text.resize(end);
    }
    records_ += std::ssize(values.spans);
    return values;
  }

  std::string name_;
  TextStream stream_;
  JsonLayout layout_;
  JsonOutline outline_;
  int64_t records_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> open_json(const DataFile& file, const RecordShapes& shapes) {
  return std::make_unique<JsonReader>(file, shapes);
}

}  // namespace trainer::data
