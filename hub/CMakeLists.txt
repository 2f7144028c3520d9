# The client of the Hugging Face Hub, for the plugins that download models and data sets.
trainer_find_library(libcurl curl/curl.h curl)
if(NOT TARGET libcurl)
  message(FATAL_ERROR "Downloads need libcurl; add it to CMAKE_PREFIX_PATH")
endif()

# Loaded at the first request, so that other commands do not pay for libcurl and all that it needs.
trainer_sources(sources libcurl)
add_library(trainer_http MODULE ${sources})
target_include_directories(trainer_http PRIVATE .)
target_link_libraries(trainer_http PRIVATE libcurl Trainer::sdk)
target_link_options(trainer_http PRIVATE LINKER:--no-undefined)

trainer_sources(sources .)
add_library(trainer_hub STATIC ${sources})
trainer_publish_headers(trainer_hub hub)
target_link_libraries(trainer_hub PUBLIC Trainer::sdk
                                  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)
add_dependencies(trainer_hub trainer_http)
