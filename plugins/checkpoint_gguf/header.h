// The keys and values at the start of a GGUF file.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <gguf.h>

namespace trainer::gguf {

/// llama.cpp reads counts as uint32 and other numbers as float32, and refuses any other type.
class Header {
 public:
  void set(const std::string& key, int64_t count) {
    gguf_set_val_u32(get(), key.c_str(), static_cast<uint32_t>(count));
  }
  void set(const std::string& key, double number) {
    gguf_set_val_f32(get(), key.c_str(), static_cast<float>(number));
  }
  void set(const std::string& key, bool flag) { gguf_set_val_bool(get(), key.c_str(), flag); }
  void set(const std::string& key, const char* text) { gguf_set_val_str(get(), key.c_str(), text); }

  void set(const std::string& key, const std::vector<int32_t>& items) {
    gguf_set_arr_data(get(), key.c_str(), GGUF_TYPE_INT32, items.data(), items.size());
  }
  void set(const std::string& key, const std::vector<float>& items) {
    gguf_set_arr_data(get(), key.c_str(), GGUF_TYPE_FLOAT32, items.data(), items.size());
  }
  void set(const std::string& key, const std::vector<std::string>& items) {
    std::vector<const char*> texts(items.size());
    std::ranges::transform(items, texts.begin(), &std::string::c_str);
    gguf_set_arr_str(get(), key.c_str(), texts.data(), texts.size());
  }

  gguf_context* get() const { return context_.get(); }

 private:
  std::unique_ptr<gguf_context, decltype(&gguf_free)> context_{gguf_init_empty(), &gguf_free};
};

}  // namespace trainer::gguf
