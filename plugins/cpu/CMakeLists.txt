trainer_find_library(onednn oneapi/dnnl/dnnl.hpp dnnl OPTIONAL)
find_package(OpenMP COMPONENTS CXX)
if(NOT TARGET onednn OR NOT OpenMP_CXX_FOUND)
  message(STATUS "The cpu plugin is left out: it needs oneDNN and OpenMP")
  return()
endif()

# Compiles kernels/ for one instruction set, and adds the objects to `kernel_objects`.
function(trainer_add_kernels name)
  trainer_sources(sources kernels)
  add_library(cpu_${name} OBJECT ${sources})
  # Apart, so that what is inlined into one kernel does not depend on the others.
  set_target_properties(cpu_${name} PROPERTIES UNITY_BUILD OFF TRAINER_NO_FORMAT_ONCE ON)
  target_link_libraries(cpu_${name} PRIVATE Trainer::sdk)
  target_compile_definitions(cpu_${name} PRIVATE TRAINER_ISA=${name} TRAINER_ISA_NAME="${name}")
  target_compile_options(cpu_${name} PRIVATE $<$<NOT:$<CONFIG:Unoptimised>>:-O2>
                                             -ffp-contract=fast -fno-math-errno ${ARGN})
  set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:cpu_${name}> PARENT_SCOPE)
endfunction()

# The linker keeps the first copy of an inline function, so the least demanding set comes first.
trainer_add_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  trainer_add_kernels(avx2 -mavx2 -mfma -mf16c)
  trainer_add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
endif()

trainer_sources(sources . ops)
add_library(cpu_host OBJECT ${sources})
target_link_libraries(cpu_host PRIVATE onednn OpenMP::OpenMP_CXX Trainer::tensor_sdk)

# oneDNN comes before LibTorch, which exports a part of its own copy of another version.
trainer_add_plugin(cpu LIBTORCH COMPONENTS backend:cpu
                   SOURCES $<TARGET_OBJECTS:cpu_host> ${kernel_objects}
                   LIBRARIES onednn OpenMP::OpenMP_CXX)
