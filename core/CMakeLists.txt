find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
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
                                     PRIVATE nlohmann_json::nlohmann_json)
# Gloo's process group includes Gloo's headers, which no package ships, and the C++ front end's.
set_source_files_properties(launch/gloo_group.cpp PROPERTIES COMPILE_OPTIONS
  "-I${CMAKE_CURRENT_SOURCE_DIR}/launch/stand_ins;-isystem${TORCH_INSTALL_PREFIX}/include/torch/csrc/api/include")

trainer_sources(sources cli)
add_library(trainer_core MODULE ${sources})
target_link_libraries(trainer_core PRIVATE trainer_engine trainer_report CLI11::CLI11 OpenSSL::Crypto
                                           nlohmann_json::nlohmann_json)
target_link_options(trainer_core PRIVATE LINKER:--no-undefined)
# Optimising CLI11 would take longer than all the parsing that it will ever do.
set_source_files_properties(cli/command_line.cpp PROPERTIES
  COMPILE_DEFINITIONS "TRAINER_VERSION=\"${PROJECT_VERSION}\"" COMPILE_OPTIONS -O0)

add_executable(trainer cli/program/main.cpp cli/program/numeric_names.cpp)
target_link_options(trainer PRIVATE LINKER:--export-dynamic-symbol=getnameinfo)
target_include_directories(trainer PRIVATE .)
trainer_link_launcher(trainer)

# The demo's training text: the manual and the public headers.
file(GLOB demo_manual CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
     "${PROJECT_SOURCE_DIR}/README*.md" "${PROJECT_SOURCE_DIR}/docs/*.md")
file(GLOB_RECURSE demo_headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}"
     "${PROJECT_SOURCE_DIR}/core/api/*.h" "${PROJECT_SOURCE_DIR}/sdk/*.h")
foreach(file IN LISTS demo_manual demo_headers)
  string(REPLACE "/" "-" flat_name "${file}")
  set(copy "${PROJECT_BINARY_DIR}/share/trainer/demo/${flat_name}")
  add_custom_command(OUTPUT "${copy}" DEPENDS "${PROJECT_SOURCE_DIR}/${file}" VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E copy "${PROJECT_SOURCE_DIR}/${file}" "${copy}")
  list(APPEND demo_copies "${copy}")
endforeach()
file(GLOB stale_copies "${PROJECT_BINARY_DIR}/share/trainer/demo/*")
list(REMOVE_ITEM stale_copies ${demo_copies})
if(stale_copies)
  file(REMOVE ${stale_copies})
endif()
add_custom_target(trainer_demo_text DEPENDS ${demo_copies})

# Building `trainer` builds all that it loads. The plugins are known only once the root has ended.
function(trainer_depend_on_parts)
  get_property(plugins GLOBAL PROPERTY TRAINER_PLUGINS)
  add_dependencies(trainer trainer_core trainer_demo_text ${plugins})
endfunction()
cmake_language(DEFER DIRECTORY "${PROJECT_SOURCE_DIR}" CALL trainer_depend_on_parts)
