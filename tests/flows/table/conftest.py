import tempfile

import pytest
from embedders import save_embedder


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return save_embedder(tmp_path_factory.mktemp("model"))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder, which is empty at first."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
