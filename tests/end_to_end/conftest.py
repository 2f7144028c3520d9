import os
import shutil

import pytest
from driver import Run

# So that no test with several hosts makes a secret in the real home folder.
os.environ["TRAINER_SECRET"] = os.urandom(32).hex()


@pytest.fixture
def workspace(tmp_path):
    """The working directory, with a name that is awkward on purpose."""
    folder = tmp_path / "my wörk"
    folder.mkdir()
    yield folder
    shutil.rmtree(tmp_path)


@pytest.fixture
def run(workspace):
    return Run(workspace)


@pytest.fixture(scope="session")
def straight(tmp_path_factory):
    """The small job, never interrupted. Tests only read it."""
    folder = tmp_path_factory.mktemp("straight")
    run = Run(folder, options={"checkpoint.every": 10})
    run.train()
    yield run
    shutil.rmtree(folder)
