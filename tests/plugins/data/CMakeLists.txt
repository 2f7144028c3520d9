trainer_add_test(data PLUGINS data models optimizers reference schedulers LIBRARIES zstd)
