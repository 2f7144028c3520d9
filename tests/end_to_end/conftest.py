import os

import pytest
from driver import Run

# So that no test with several hosts makes a secret in the real home folder.
os.environ["TRAINER_SECRET"] = os.urandom(32).hex()


@pytest.fixture
def run(workspace):
    return Run(workspace)


@pytest.fixture(scope="session")
def straight(tmp_path_factory):
    """The small job, never interrupted. Tests only read it."""
    run = Run(tmp_path_factory.mktemp("straight"), options={"checkpoint.every": 10})
    run.train()
    return run
