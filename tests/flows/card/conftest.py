import pytest


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The rows of each split, as `datasets` gives them. All calls of one test share a cache."""
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    datasets = pytest.importorskip("datasets", "5", reason="the card declares the Json feature")

    def load(folder):
        loaded = datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "cache"))
        return {split: list(rows) for split, rows in loaded.items()}

    return load
