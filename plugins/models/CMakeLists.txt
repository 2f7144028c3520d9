trainer_sources(sources .)
trainer_add_plugin(models LIBTORCH COMPONENTS model:decoder SOURCES ${sources})
