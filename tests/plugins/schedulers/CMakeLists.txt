trainer_add_test(schedulers PLUGINS objectives schedulers optimizers reference models data
                 LIBRARIES nlohmann_json::nlohmann_json)
