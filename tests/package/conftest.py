import os

import pytest
from program import BUILD, execute


@pytest.fixture(scope="session", autouse=True)
def prefix(tmp_path_factory):
    """Installed in one place, moved to an awkward one, and put on the PATH."""
    parent = tmp_path_factory.mktemp("installed")
    execute("cmake", "--install", BUILD, "--prefix", parent / "first", cwd=parent)
    folder = (parent / "first").rename(parent / "my prëfix")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
        patch.setenv("CMAKE_BUILD_TYPE", "None")  # Optimising a plugin takes longer than its test.
        yield folder


@pytest.fixture
def workspace(workspace, tmp_path, monkeypatch):
    """The kit must leave nothing in TMPDIR."""
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    yield workspace
    assert not list(temporary.iterdir())
