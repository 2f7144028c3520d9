find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)
find_package(spdlog REQUIRED)
find_package(ZLIB REQUIRED)

add_subdirectory(loader)
add_subdirectory(config)

# A static library made of the sources in the given folders, which include by their path in core/.
function(trainer_add_core_library target)
  trainer_sources(sources ${ARGN})
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
endfunction()

# LibTorch's headers bring a copy of fmt that clashes with spdlog's, so no target sees both.
trainer_add_core_library(trainer_observe observe)
target_link_libraries(trainer_observe PUBLIC Trainer::sdk
                                      PRIVATE spdlog::spdlog nlohmann_json::nlohmann_json
                                              ZLIB::ZLIB)

add_subdirectory(report)

trainer_add_core_library(trainer_engine
  inspect launch launch/elastic loop mesh plan restore update)
target_link_libraries(trainer_engine PUBLIC trainer_config trainer_loader trainer_observe
                                            Trainer::tensor_sdk
                                     PRIVATE trainer_report OpenSSL::SSL
                                             nlohmann_json::nlohmann_json)
# Gloo's process group includes Gloo's headers, which no package ships, and the C++ front end's.
set_source_files_properties(launch/gloo_group.cpp PROPERTIES COMPILE_OPTIONS
  "-I${CMAKE_CURRENT_SOURCE_DIR}/launch/stand_ins;-isystem${TORCH_INSTALL_PREFIX}/include/torch/csrc/api/include")

trainer_add_core_library(trainer_kit kit)
target_link_libraries(trainer_kit PUBLIC trainer_engine PRIVATE trainer_report)
target_compile_options(trainer_kit PRIVATE -O0) # What it tests does the work.

trainer_sources(sources cli)
add_library(trainer_core MODULE ${sources})
target_link_libraries(trainer_core PRIVATE trainer_kit trainer_engine trainer_report CLI11::CLI11
                                           OpenSSL::Crypto nlohmann_json::nlohmann_json)
target_link_options(trainer_core PRIVATE LINKER:--no-undefined)
# Optimising CLI11 would take longer than all the parsing that it will ever do.
set_source_files_properties(cli/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

trainer_sources(sources cli/program)
add_executable(trainer_program ${sources})
set_target_properties(trainer_program PROPERTIES OUTPUT_NAME trainer)
target_link_options(trainer_program PRIVATE LINKER:--export-dynamic-symbol=getnameinfo
                                            LINKER:--export-dynamic-symbol=shm_open)
target_include_directories(trainer_program PRIVATE .)
trainer_link_launcher(trainer_program)
add_dependencies(trainer_program trainer_core)
