# The ops need no CUDA, and the tests run them on the host in every build.
trainer_sources(sources ops)
add_library(cuda_ops OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(cuda_ops PUBLIC Trainer::tensor_sdk)

if(NOT TARGET torch_cuda)
  message(STATUS "The cuda plugin is left out: it needs a LibTorch with CUDA")
  return()
endif()

find_package(CUDAToolkit REQUIRED)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
add_library(cuda_kernels OBJECT ${kernels})
target_link_libraries(cuda_kernels PRIVATE Trainer::sdk)
target_compile_options(cuda_kernels PRIVATE --expt-relaxed-constexpr
                       $<$<BOOL:${TRAINER_WARNINGS_AS_ERRORS}>:-Werror=all-warnings>)
# Torch's package has put the architectures of TORCH_CUDA_ARCH_LIST among nvcc's flags.
set_target_properties(cuda_kernels PROPERTIES
  CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden UNITY_BUILD OFF)

trainer_sources(sources device)
trainer_add_plugin(cuda LIBTORCH COMPONENTS backend:cuda SOURCES ${sources}
                   LIBRARIES cuda_ops cuda_kernels torch CUDA::cudart CUDA::cublasLt ${CMAKE_DL_LIBS})
# pip's PyTorch keeps the headers of NCCL and NVTX in packages beside it.
find_path(NCCL_HEADERS nccl.h HINTS "${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include" REQUIRED)
file(GLOB pip_headers "${TORCH_INSTALL_PREFIX}/../nvidia/*/include")
find_path(NVTX_HEADERS nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${pip_headers} REQUIRED)
target_include_directories(plugin_cuda SYSTEM PRIVATE "${NCCL_HEADERS}" "${NVTX_HEADERS}")
