trainer_add_pytest(compat DEPENDS trainer)
trainer_build_plugins_in(compat)
