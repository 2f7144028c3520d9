trainer_find_library(pcre2 pcre2.h pcre2-8)

trainer_sources(sources . jinja pipeline)
add_library(data_tokenizer STATIC ${sources})
target_include_directories(data_tokenizer PUBLIC .)
target_link_libraries(data_tokenizer PUBLIC Trainer::sdk
                                     PRIVATE pcre2 utf8proc nlohmann_json::nlohmann_json)
