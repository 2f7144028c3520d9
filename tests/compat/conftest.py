import tarfile
from pathlib import Path

import pytest


def unpacked(place, scope):
    """A fixture with what freeze.py kept of each release."""
    archives = sorted((Path(__file__).parent / place).glob("*.tar.xz"))
    assert archives

    @pytest.fixture(scope=scope, params=archives, ids=lambda path: path.name[: -len(".tar.xz")])
    def folder(request, tmp_path_factory):
        destination = tmp_path_factory.mktemp(place)
        with tarfile.open(request.param) as archive:
            archive.extractall(destination, filter="data")
        return destination

    return folder


release = unpacked("releases", "session")
stopped = unpacked("stopped", "function")
