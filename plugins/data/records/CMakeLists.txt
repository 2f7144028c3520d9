trainer_sources(sources .)
add_library(data_records STATIC ${sources})
target_include_directories(data_records PUBLIC ..)
target_link_libraries(data_records PUBLIC data_tokenizer nlohmann_json::nlohmann_json)
