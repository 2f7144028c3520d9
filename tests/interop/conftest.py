import shutil
import tarfile
from pathlib import Path

import pytest
from mdl_files import SAMPLES
from tiny_models import TEXT


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The folder of Cerebras' files. Tests only read it."""
    folder = tmp_path_factory.mktemp("mdl")
    with tarfile.open(SAMPLES / "samples.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def text_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(TEXT)
    yield
    shutil.rmtree(tmp_path)
