add_subdirectory(tokenizer)

trainer_sources(sources .)
trainer_add_plugin(data COMPONENTS data:files SOURCES ${sources})
