import os
import shutil
import sys
from pathlib import Path

import pytest
from pages import Page
from program import trainer
from selenium import webdriver


def program(name):
    folder = Path(sys.prefix) / "bin"
    # conda-forge's bin/firefox is a script, which geckodriver does not take.
    found = shutil.which(name, path=f"{folder / 'FirefoxApp'}:{folder}:{os.environ['PATH']}")
    assert found, f"there is no {name}; ./dev test report installs it"
    return found


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox")
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)
    environment = os.environ | {
        "HOME": str(tmp_path_factory.mktemp("home")),
        # Firefox does not look for GTK beside itself.
        "LD_LIBRARY_PATH": str(Path(sys.prefix) / "lib"),
    }
    service = webdriver.FirefoxService(program("geckodriver"), env=environment)
    with webdriver.Firefox(options, service) as firefox:
        firefox.set_window_size(1300, 1300)
        yield firefox


@pytest.fixture
def show(browser, workspace):
    """Makes the report of these runs, and opens it."""

    def show_runs(*runs):
        trainer("report", *runs, cwd=workspace)
        return Page(browser, workspace / "report.html")

    return show_runs
