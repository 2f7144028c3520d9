set(names adadelta adafactor adagrad adam adam_pax adamax adamw asgd lamb lion muon nadam radam
          rmsprop rprop sgd)
list(TRANSFORM names PREPEND optimizer:)
trainer_add_plugin(optimizers LIBTORCH COMPONENTS ${names} SOURCES plugin.cpp)
