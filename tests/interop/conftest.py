import shutil
import tarfile

import pytest
from mdl_files import SAMPLES


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The folder of Cerebras' files. Tests only read it."""
    folder = tmp_path_factory.mktemp("mdl")
    with tarfile.open(SAMPLES / "samples.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    yield folder
    shutil.rmtree(folder)
