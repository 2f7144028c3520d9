trainer_add_test(models PLUGINS models reference LIBRARIES trainer_sampling)
