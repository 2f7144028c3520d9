trainer_add_test(data PLUGINS objectives data models optimizers reference schedulers LIBRARIES zstd)
