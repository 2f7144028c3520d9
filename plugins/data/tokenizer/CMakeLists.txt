trainer_find_library(pcre2 pcre2.h pcre2-8)
trainer_find_library(utf8proc utf8proc.h utf8proc)
if(NOT TARGET pcre2 OR NOT TARGET utf8proc)
  message(FATAL_ERROR "The data plugin needs PCRE2 and utf8proc; add them to CMAKE_PREFIX_PATH")
endif()

trainer_sources(sources . bpe jinja)
add_library(data_tokenizer STATIC ${sources})
target_include_directories(data_tokenizer PUBLIC .)
target_link_libraries(data_tokenizer PUBLIC Trainer::sdk
                                     PRIVATE pcre2 utf8proc nlohmann_json::nlohmann_json)
