trainer_sources(sources .)
trainer_add_plugin(transforms LIBTORCH
  COMPONENTS transform:compression transform:lora transform:selective_grad transform:sparsity
  SOURCES ${sources})
