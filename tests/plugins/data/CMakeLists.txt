trainer_add_test(data PLUGINS data)
