import pytest
from embedders import save_embedder


@pytest.fixture(scope="session")
def make_model():
    return save_embedder


@pytest.fixture(scope="session")
def model(make_model, tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))
