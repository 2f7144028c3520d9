find_package(tomlplusplus REQUIRED)

trainer_sources(sources .)
add_library(trainer_config STATIC ${sources})
target_link_libraries(trainer_config PUBLIC trainer_loader
                                     PRIVATE trainer_sdk tomlplusplus::tomlplusplus)
# Reading options takes no time, and optimising toml++ takes much.
target_compile_options(trainer_config PRIVATE -Og)
