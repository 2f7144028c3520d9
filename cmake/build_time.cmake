# Most of a file's compile time goes to LibTorch's headers and to std::format, so files share them.
option(CMAKE_UNITY_BUILD "Compile a target's files in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)

# GCC otherwise collects its garbage from 128 MB on, which takes 6% of its time.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1000000>)

add_library(trainer_format_once STATIC cmake/format_once.cpp)
link_libraries(trainer_format_once)
# A target that never formats, or that gets the header from the prelude, sets TRAINER_NO_FORMAT_ONCE.
set(wants_it "$<NOT:$<BOOL:$<TARGET_PROPERTY:TRAINER_NO_FORMAT_ONCE>>>")
add_compile_options(
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,${wants_it}>:-include${PROJECT_SOURCE_DIR}/cmake/format_once.h>")

add_library(trainer_prelude OBJECT cmake/format_once.cpp)
target_link_libraries(trainer_prelude PRIVATE trainer_libtorch)
target_precompile_headers(trainer_prelude PRIVATE cmake/prelude.h)
set_target_properties(trainer_prelude PROPERTIES TRAINER_NO_FORMAT_ONCE ON)

# For targets whose code runs once or waits for others. They compile sooner, but cannot use the prelude.
function(trainer_optimise_little)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-Og>)
  endforeach()
endfunction()

# For targets that use LibTorch and have no compiler flags of their own.
function(trainer_use_prelude)
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} REUSE_FROM trainer_prelude)
    set_target_properties(${target} PROPERTIES TRAINER_NO_FORMAT_ONCE ON)
  endforeach()
endfunction()
