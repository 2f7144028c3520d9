trainer_add_test(optimizers PLUGINS objectives optimizers schedulers reference models data
                 LIBRARIES trainer_loop nlohmann_json::nlohmann_json)
