import os

import pytest

# No name such as a/b may reach the network. published.py and the tests' own Hub lift this.
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture
def workspace(tmp_path):
    """The working directory, with a name that is awkward on purpose."""
    folder = tmp_path / "my wörk"
    folder.mkdir()
    return folder
