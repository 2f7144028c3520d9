trainer_add_test(transforms PLUGINS objectives transforms optimizers schedulers reference models data
                 LIBRARIES trainer_loop nlohmann_json::nlohmann_json)
