# The program: what users call, on top of the core.
find_package(CLI11 REQUIRED)
set(json nlohmann_json::nlohmann_json)

trainer_add_layer(launch ABOVE world)
trainer_add_layer(generation LIBTORCH ABOVE sampling LIBRARIES ${json})
trainer_add_layer(settings LIBTORCH ABOVE restore)
trainer_add_layer(report ABOVE config observe LIBRARIES ${json})
trainer_add_layer(kit ABOVE assembly)
target_compile_options(trainer_kit PRIVATE -O0) # What it tests does the work.
include(report/page.cmake)

# The commands. The executable loads them, and with them LibTorch, once it has prepared the process.
trainer_sources(sources cli)
add_library(trainer_core MODULE ${sources})
target_include_directories(trainer_core PRIVATE .)
target_link_libraries(trainer_core PRIVATE trainer_run trainer_launch trainer_generation trainer_kit
                                           trainer_report trainer_settings CLI11::CLI11 OpenSSL::Crypto ${json})
target_link_options(trainer_core PRIVATE LINKER:--no-undefined)
trainer_optimise_little(trainer_core trainer_launch)
# Optimising CLI11 would take longer than all the parsing that it will ever do.
set_source_files_properties(cli/command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

trainer_sources(sources program)
add_executable(trainer_program ${sources})
set_target_properties(trainer_program PROPERTIES OUTPUT_NAME trainer TRAINER_NO_FORMAT_ONCE ON)
target_link_options(trainer_program PRIVATE LINKER:--export-dynamic-symbol=getnameinfo
                                            LINKER:--export-dynamic-symbol=shm_open)
target_include_directories(trainer_program PRIVATE .)
trainer_link_launcher(trainer_program)
add_dependencies(trainer_program trainer_core)
