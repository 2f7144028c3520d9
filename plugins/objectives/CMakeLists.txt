trainer_find_library(pcre2 pcre2.h pcre2-8)

trainer_sources(sources .)
trainer_add_plugin(objectives LIBTORCH
  COMPONENTS objective:distill objective:dpo objective:grpo objective:kto objective:next_token
  SOURCES ${sources}
  LIBRARIES pcre2 nlohmann_json::nlohmann_json)
