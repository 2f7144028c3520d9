# Shared with the tests of each checkpointer.
add_library(storage_testing STATIC support/storage_testing.cpp)
target_include_directories(storage_testing PUBLIC support)
target_compile_options(storage_testing PRIVATE -O0)
target_link_libraries(storage_testing PUBLIC test_support)

trainer_add_test(sdk LIBRARIES storage_testing nlohmann_json::nlohmann_json)
