# Only ggml's base is linked, which has the writer and the quantizers and needs no other library.
trainer_find_library(ggml_base gguf.h ggml-base OPTIONAL)
if(NOT TARGET ggml_base)
  message(STATUS "ggml was not found, so there will be no export to GGUF")
  return()
endif()

trainer_sources(sources .)
trainer_add_plugin(checkpoint_gguf COMPONENTS checkpointer:gguf SOURCES ${sources}
                   LIBRARIES ggml_base nlohmann_json::nlohmann_json)
trainer_optimise_little(plugin_checkpoint_gguf) # The time goes to ggml.
