import os
import shutil

import pytest
from installed import BUILD, run


@pytest.fixture(scope="session", autouse=True)
def prefix(tmp_path_factory):
    """Installed in one place, moved to an awkward one, and put on the PATH."""
    parent = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", parent / "first", cwd=parent)
    folder = (parent / "first").rename(parent / "my prëfix")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
        patch.setenv("CMAKE_BUILD_TYPE", "None")  # Optimising a plugin takes longer than its test.
        yield folder
    shutil.rmtree(parent)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The kit must leave nothing in TMPDIR."""
    folder, temporary = tmp_path / "my wörk", tmp_path / "temporary"
    folder.mkdir()
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    yield folder
    assert not list(temporary.iterdir())
    shutil.rmtree(tmp_path)
