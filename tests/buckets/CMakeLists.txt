trainer_add_pytest(buckets COST 100 DEPENDS trainer plugin_probes)
