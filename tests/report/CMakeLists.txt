set(TRAINER_BROWSER_PYTHON "${PROJECT_SOURCE_DIR}/.env/browser/bin/python" CACHE STRING
    "A Python with pytest and Selenium")

set(TRAINER_TORCH_PYTHON "${TRAINER_BROWSER_PYTHON}") # In this folder only, which needs no PyTorch.
trainer_add_pytest(report COST 60 DEPENDS trainer plugin_probes)
