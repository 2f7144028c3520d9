import os
import tarfile
from pathlib import Path

import pytest
from mdl_files import SAMPLES
from program import execute
from tiny_models import TEXT


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The folder of Cerebras' files. Tests only read it."""
    folder = tmp_path_factory.mktemp("mdl")
    with tarfile.open(SAMPLES / "samples.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def text_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(TEXT)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="session")
def hdf5_data(tmp_path_factory):
    """The folder that modelzoo_data.py fills."""
    folder = tmp_path_factory.mktemp("hdf5")
    script = Path(__file__).with_name("modelzoo_data.py")
    execute(os.environ["TRAINER_CEREBRAS_PYTHON"], script, folder)
    return folder
