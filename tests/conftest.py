import pytest


@pytest.fixture
def workspace(tmp_path):
    """The working directory, with a name that is awkward on purpose."""
    folder = tmp_path / "my wörk"
    folder.mkdir()
    return folder
