"""Tables with a log, splits and indexed folders, on a disk and on S3."""

import json
import os

import pytest

from shardwise.infra import storage
from shardwise.infra.errors import InputError
from shardwise.infra.storage.listing import list_inputs

LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00001-5f2c.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")


def make(root, *paths, content="{}\n"):
    for path in paths:
        storage.write_bytes(f"{root}/{path}", content.encode())


@pytest.mark.parametrize("kind", LOGS)
def test_a_table_with_a_log_is_refused_however_it_is_reached(root, kind):
    make(root, "lake/a.jsonl", f"lake/t/{LOGS[kind]}", "lake/t/data/day=1/old.parquet")
    for given in ("lake", "lake/t", "lake/t/data", "lake/t/data/day=1/*", "lake/**/*.parquet", "lake/*/data"):
        with pytest.raises(InputError, match=f"lake/t holds an? {kind} table.*deleted.*Export the table"):
            list_inputs([f"{root}/{given}"], [])
    assert list_inputs([f"{root}/lake/**/*.jsonl"], []).warnings == []
    (warning,) = list_inputs([f"{root}/lake/t/data/day=1/old.parquet"], []).warnings
    assert f"{kind} table" in warning


def test_a_folder_named_metadata_makes_no_table(root):
    make(root, "d/data/a.parquet", "d/metadata/a.metadata.json")
    for given in ("d", "d/data"):
        assert list_inputs([f"{root}/{given}"], []).files[0].info.uri == f"{root}/d/data/a.parquet"


def test_a_link_into_a_table_is_refused(tmp_path):
    make(tmp_path, f"t/{LOGS['Delta']}", "t/day=1/a.parquet")
    os.symlink(tmp_path / "t/day=1", tmp_path / "link")
    with pytest.raises(InputError, match="Delta table"):
        list_inputs([str(tmp_path / "link")], [])


def test_folders_above_an_input_need_not_be_readable(tmp_path, monkeypatch):
    make(tmp_path, "d/a.parquet")

    def is_folder(uri):
        if not uri.startswith(str(tmp_path / "d")):
            raise PermissionError(uri)
        return os.path.isdir(uri)

    monkeypatch.setattr(storage, "is_folder", is_folder)
    assert len(list_inputs([str(tmp_path / "d")], []).files) == 1


def make_saved_dataset(folder):
    make(folder, "data-0.arrow")
    make(
        folder,
        "state.json",
        content=json.dumps({"_fingerprint": "", "_data_files": [{"filename": "data-0.arrow"}]}),
    )


@pytest.mark.parametrize("splits", [("test", "train"), ("held_out", "main")])
def test_the_splits_of_a_dataset_dict_are_named(root, splits):
    make(root, "d/dataset_dict.json", content=json.dumps({"splits": splits}))
    for split in splits:
        make_saved_dataset(f"{root}/d/{split}")
    for given in (root, f"{root}/d", f"{root}/d/*"):
        (warning,) = list_inputs([given], []).warnings
        assert f"the splits {splits[0]} and {splits[1]}" in warning
    assert list_inputs([f"{root}/d/{split}" for split in splits], []).warnings == []


@pytest.mark.parametrize(
    ("names", "warnings"),
    [
        ("train-00000-of-00001.parquet validation-00000-of-00001.parquet", 1),
        ("train/a.jsonl dev/a.jsonl", 1),
        ("train-0.jsonl train-1.jsonl", 0),
        ("trains.jsonl latest.jsonl", 0),
        ("train/a.jsonl train/test.jsonl", 0),
    ],
)
def test_splits_are_known_by_their_names_too(tmp_path, names, warnings):
    make(tmp_path, *names.split())
    assert len(list_inputs([str(tmp_path)], []).warnings) == warnings


def test_files_that_an_index_does_not_name_are_listed_as_skipped(root):
    make_saved_dataset(f"{root}/saved")
    make(root, "saved/extra.jsonl", "old/data/a.jsonl", "old/data/added.jsonl", "old/more/b.jsonl")
    make(
        root,
        "old/manifest.json",
        content=json.dumps({"format_version": 1, "data": [{"path": "data/a.jsonl"}]}),
    )
    listing = list_inputs([root], [])
    assert [file.info.uri for file in listing.files] == [
        f"{root}/old/data/a.jsonl",
        f"{root}/saved/data-0.arrow",
    ]
    skipped = [
        "old/data/added.jsonl",
        "old/manifest.json",
        "old/more",
        "saved/extra.jsonl",
        "saved/state.json",
    ]
    assert [item.uri for item in listing.skipped] == [f"{root}/{path}" for path in skipped]
