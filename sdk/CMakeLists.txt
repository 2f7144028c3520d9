trainer_find_library(xxhash xxhash.h xxhash)
trainer_find_library(crc32c crc32c/crc32c.h crc32c)
trainer_find_library(yaml_cpp yaml-cpp/yaml.h yaml-cpp)

trainer_add_library(trainer_sdk io checkpoint import system)
trainer_publish_headers(trainer_sdk sdk)
target_link_libraries(trainer_sdk PUBLIC trainer_api Threads::Threads
                                  PRIVATE xxhash crc32c yaml_cpp nlohmann_json::nlohmann_json)
add_library(Trainer::sdk ALIAS trainer_sdk)

trainer_add_library(trainer_tensor_sdk ops layers precision conformance)
target_link_libraries(trainer_tensor_sdk PUBLIC trainer_sdk trainer_tensor_api)
add_library(Trainer::tensor_sdk ALIAS trainer_tensor_sdk)
