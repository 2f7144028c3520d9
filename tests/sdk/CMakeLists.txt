trainer_add_test(sdk)
