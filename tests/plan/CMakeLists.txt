trainer_add_test(plan PLUGINS objectives schedulers optimizers reference models data
                 LIBRARIES trainer_plan nlohmann_json::nlohmann_json)
