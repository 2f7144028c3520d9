# The layers of the core, from the bottom up. Below them all lie core/api, the SDK and net/.
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
trainer_find_library(libzip zip.h zip)
find_path(BOOST_DLL_INCLUDE_DIR boost/dll/shared_library.hpp REQUIRED)
set(json nlohmann_json::nlohmann_json)

trainer_add_layer(loader LIBRARIES ${CMAKE_DL_LIBS})
trainer_add_layer(config ABOVE loader LIBRARIES tomlplusplus::tomlplusplus)
# LibTorch's headers bring a copy of fmt that clashes with spdlog's, so no target sees both.
trainer_add_layer(observe LIBRARIES spdlog::spdlog libzip simdjson ${json})
trainer_add_layer(world LIBTORCH ABOVE net observe LIBRARIES ${json})
trainer_add_layer(mesh LIBTORCH ABOVE config world)
trainer_add_layer(network LIBTORCH ABOVE mesh)
trainer_add_layer(state LIBTORCH ABOVE config world LIBRARIES ${json})
trainer_add_layer(update LIBTORCH ABOVE network state)
trainer_add_layer(plan LIBTORCH ABOVE network state)
trainer_add_layer(assembly LIBTORCH ABOVE update plan)
trainer_add_layer(restore LIBTORCH ABOVE assembly)
trainer_add_layer(inspect LIBTORCH ABOVE assembly)
trainer_add_layer(sampling LIBTORCH ABOVE assembly)
trainer_add_layer(objective LIBTORCH ABOVE restore sampling)
trainer_add_layer(loop LIBTORCH ABOVE objective inspect)
trainer_add_layer(run LIBTORCH ABOVE loop)

target_include_directories(trainer_loader SYSTEM PRIVATE "${BOOST_DLL_INCLUDE_DIR}")
target_compile_definitions(trainer_loader PRIVATE
  BOOST_DLL_USE_STD_FS
  TRAINER_VERSION="${PROJECT_VERSION}"
  TRAINER_LIBTORCH_VERSION="${Torch_VERSION}")
trainer_give_headers_hash(loader/host_versions.cpp)
trainer_optimise_little(trainer_loader trainer_config)
# Gloo's process group includes Gloo's headers, which no package ships, and the C++ front end's.
target_include_directories(trainer_world PRIVATE world/stand_ins)
target_include_directories(trainer_world SYSTEM PRIVATE
  "${TORCH_INSTALL_PREFIX}/include/torch/csrc/api/include")
