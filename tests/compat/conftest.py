import tarfile
from pathlib import Path

import pytest

ARCHIVES = sorted((Path(__file__).parent / "releases").glob("*.tar.xz"))
assert ARCHIVES


@pytest.fixture(scope="session", params=ARCHIVES, ids=lambda path: path.name[: -len(".tar.xz")])
def release(request, tmp_path_factory):
    """What freeze.py kept of one release."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder
