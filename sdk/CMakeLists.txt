trainer_find_library(xxhash xxhash.h xxhash)
trainer_find_library(crc32c crc32c/crc32c.h crc32c)
trainer_find_library(yaml_cpp yaml-cpp/yaml.h yaml-cpp)
trainer_find_library(simdjson simdjson.h simdjson)
trainer_find_library(utf8proc utf8proc.h utf8proc)
find_package(Iconv REQUIRED)

# Shared are only the parts that hold state of the whole process or use another library, and what
# those need. Their layouts are frozen.
set(shared_parts io/checksum io/file io/file_system io/interruption io/spelling io/text io/yaml
                 system/library_lock)
list(TRANSFORM shared_parts REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/\\0.cpp")
add_library(trainer_io SHARED ${shared_parts})
trainer_publish_headers(trainer_io sdk)
target_link_libraries(trainer_io PUBLIC trainer_api Threads::Threads
                                 PRIVATE xxhash crc32c yaml_cpp simdjson utf8proc Iconv::Iconv)
target_link_options(trainer_io PRIVATE LINKER:--no-undefined)

# Each plugin gets its own copy of what it uses of the rest, so those classes are free to grow.
trainer_sources(sources io checkpoint import model system)
list(REMOVE_ITEM sources ${shared_parts})
add_library(trainer_sdk STATIC ${sources})
target_link_libraries(trainer_sdk PUBLIC trainer_io)
add_library(Trainer::sdk ALIAS trainer_sdk)

trainer_sources(sources ops layers precision conformance)
add_library(trainer_tensor_sdk STATIC ${sources})
target_link_libraries(trainer_tensor_sdk PUBLIC trainer_sdk trainer_tensor_api)
set_target_properties(trainer_tensor_sdk PROPERTIES TRAINER_LIBTORCH_VERSION "${Torch_VERSION}")
add_library(Trainer::tensor_sdk ALIAS trainer_tensor_sdk)

foreach(library trainer_sdk trainer_tensor_sdk)
  target_compile_options(${library} PRIVATE -ffunction-sections -fdata-sections)
  target_link_options(${library} INTERFACE LINKER:--gc-sections)
  set_target_properties(${library} PROPERTIES ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
endforeach()

# Never built here: this gives the linter their compile commands.
trainer_sources(sources templates)
add_library(trainer_templates OBJECT EXCLUDE_FROM_ALL ${sources})
set_target_properties(trainer_templates PROPERTIES UNITY_BUILD OFF)
target_link_libraries(trainer_templates PRIVATE trainer_tensor_sdk)
