trainer_add_pytest(interop DEPENDS trainer)
