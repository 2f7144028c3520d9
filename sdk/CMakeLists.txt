trainer_find_library(xxhash xxhash.h xxhash)
trainer_find_library(crc32c crc32c/crc32c.h crc32c)
trainer_find_library(yaml_cpp yaml-cpp/yaml.h yaml-cpp)
trainer_find_library(simdjson simdjson.h simdjson)
trainer_find_library(utf8proc utf8proc.h utf8proc)
find_package(Iconv REQUIRED)

trainer_add_library(trainer_sdk io checkpoint import model storage system)
trainer_publish_headers(trainer_sdk sdk)
target_link_libraries(trainer_sdk PUBLIC trainer_api_objects Threads::Threads
                                  PRIVATE xxhash crc32c yaml_cpp simdjson utf8proc Iconv::Iconv
                                          ${CMAKE_DL_LIBS})
add_library(Trainer::sdk ALIAS trainer_sdk)

trainer_add_library(trainer_tensor_sdk ops layers precision conformance)
target_link_libraries(trainer_tensor_sdk PUBLIC trainer_sdk trainer_tensor_api_objects)
set_target_properties(trainer_tensor_sdk PROPERTIES TRAINER_LIBTORCH_VERSION "${Torch_VERSION}")
add_library(Trainer::tensor_sdk ALIAS trainer_tensor_sdk)

# The libraries export all their functions, yet inline and call their own directly, as a static
# library would.
set(parts trainer_api_objects trainer_tensor_api_objects trainer_sdk trainer_tensor_sdk)
set_target_properties(${parts} PROPERTIES CXX_VISIBILITY_PRESET default)
set_property(TARGET ${parts} APPEND PROPERTY COMPILE_OPTIONS -fno-semantic-interposition)
set_property(TARGET ${parts} APPEND PROPERTY LINK_OPTIONS LINKER:-Bsymbolic-functions)

# The hash is written now as well, since the linter runs without a build.
set(hash_file "${PROJECT_BINARY_DIR}/include/trainer/headers_hash.h")
set(hash_script "${PROJECT_SOURCE_DIR}/cmake/hash_headers.cmake")
set(write_hash "${CMAKE_COMMAND}" "-DOUTPUT=${hash_file}" -P "${hash_script}")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/core/api/*.h" *.h)
execute_process(COMMAND ${write_hash} COMMAND_ERROR_IS_FATAL ANY)
add_custom_command(OUTPUT "${hash_file}" COMMAND ${write_hash} DEPENDS ${headers} "${hash_script}"
                   COMMENT "Hashing the SDK's headers" VERBATIM)
add_custom_target(trainer_headers_hash DEPENDS "${hash_file}")
add_dependencies(trainer_sdk trainer_headers_hash)
set_target_properties(trainer_sdk PROPERTIES TRAINER_HEADERS_HASH_FILE "${hash_file}")

# Never built here: this gives the linter their compile commands.
trainer_sources(sources templates)
add_library(trainer_templates OBJECT EXCLUDE_FROM_ALL ${sources})
set_target_properties(trainer_templates PROPERTIES UNITY_BUILD OFF)
target_link_libraries(trainer_templates PRIVATE trainer_tensor_sdk)
