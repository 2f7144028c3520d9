import os
import uuid

import pytest
from driver import Run
from seaweed import environment_for, s3_server

os.environ["TRAINER_SECRET"] = os.urandom(32).hex()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3"), "bucket") as running:
        yield running


@pytest.fixture
def url(server, workspace, monkeypatch):
    """A folder of the test's own. The user's cache is in the workspace."""
    for name, value in environment_for(server.port).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(workspace / "cache"))
    return f"s3://bucket/{uuid.uuid4()}/a b+ü"


@pytest.fixture(scope="session")
def straight(tmp_path_factory):
    """The small job on a disk, never interrupted."""
    run = Run(tmp_path_factory.mktemp("straight"))
    run.train()
    return run
