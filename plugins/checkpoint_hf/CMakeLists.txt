trainer_find_library(pcre2 pcre2.h pcre2-8)

# Apart from the entry point, so that tests can also reach each layer of the format.
trainer_sources(sources .)
list(FILTER sources EXCLUDE REGEX "/plugin\\.cpp$")
add_library(hf_format STATIC ${sources})
target_link_libraries(hf_format PUBLIC Trainer::sdk nlohmann_json::nlohmann_json
                                PRIVATE pcre2 trainer_hub)

trainer_add_plugin(checkpoint_hf COMPONENTS checkpointer:hf SOURCES plugin.cpp LIBRARIES hf_format)
