trainer_sources(sources .)
trainer_add_plugin(checkpoint_hf
  COMPONENTS checkpointer:hf
  SOURCES ${sources}
  LIBRARIES nlohmann_json::nlohmann_json)
